//! Tracing programs on real verbs.

use crate::common::*;
use crate::guest;
use itertools::Itertools;

fn with_program() -> Scratch {
    let dir = Scratch::new();
    dir.build_traced();
    dir
}

#[test]
fn every_call_is_recorded_once_however_it_was_found() {
    let dir = with_program();
    guest::run(
        &dir,
        "step traced nobody mrbench trace -o run -- ./traced every-way",
    );
    let done = dir
        .step("traced")
        .exits(137)
        .says("never deregistered 1 region");
    done.says("a software device")
        .says("of its memlock limit of 8 MiB");
    let calls = dir.table("run/calls.csv");
    let of = |op: &str, pages: u64| {
        calls
            .iter()
            .filter(|call| call["op"] == op && number(call, "size_bytes") == pages as f64 * 4096.0)
            .collect_vec()
    };
    let counts = |op| (1..=8).map(|pages| of(op, pages).len()).collect_vec();
    assert_eq!(counts("reg"), [1, 1, 1, 1, 1, 100, 1, 1]);
    assert_eq!(counts("dereg"), [1, 1, 1, 1, 1, 100, 1, 0]);
    assert_eq!(calls.len(), 213);
    assert!(
        calls
            .iter()
            .all(|call| call["device"] == "rxe0" && call["status"] == "ok")
    );
    assert_eq!(
        of("reg", 6)
            .iter()
            .map(|call| &call["thread"])
            .unique()
            .count(),
        4
    );
    assert_ne!(of("reg", 7)[0]["pid"], of("reg", 8)[0]["pid"]);
    assert_eq!(of("reg", 4)[0]["access"], "local-write|remote-read");
    assert!(number(of("reg", 8)[0], "faults") >= 8.0);
    let frames = dir
        .table("run/stacks.csv")
        .into_iter()
        .filter(|frame| frame["stack"] == of("reg", 1)[0]["stack"]);
    assert!(
        frames
            .map(|frame| frame["function"].clone())
            .join(";")
            .ends_with("main;every_way;pair;linked_reg")
    );
}

#[test]
fn each_failure_is_named_from_the_state_of_the_process() {
    let dir = with_program();
    dir.build_interposer();
    guest::run(
        &dir,
        r#"
        step pages mrbench trace -- ./traced bad-pages /run/disk/traced
        step memlock nobody sh -c 'ulimit -S -l 2048; mrbench trace -- ./traced pile-up 786432'
        echo 2 >/proc/sys/vm/nr_hugepages
        step huge fork_safe mrbench trace -- ./traced part-of-a-huge-page
        echo +rdma >/sys/fs/cgroup/cgroup.subtree_control
        group=/sys/fs/cgroup/capped; mkdir $group; echo 'rxe0 hca_object=20' >$group/rdma.max
        step cgroup mrbench trace -- sh -c "echo \$\$ >$group/cgroup.procs; exec ./traced pile-up 4096"
        step held sh -c "echo \$\$ >$group/cgroup.procs; exec mrbench held -q --modes plain --held 50 --rounds 1"
        echo 300 >/proc/sys/vm/max_map_count
        step maps fork_safe mrbench trace -- ./traced pile-up 4096
    "#,
    );
    let pages = dir.step("pages").exits(0).says("4 calls failed");
    let pages = pages
        .says("4 KiB into the range, is read-only")
        .says("8 KiB into the range, is not mapped");
    pages
        .says("/run/disk/traced on ext4")
        .says("need local-write as well");
    let memlock = dir
        .step("memlock")
        .exits(0)
        .says("may lock 2 MiB")
        .says("the hard limit is 8 MiB");
    memlock.says("has pinned 1.50 MiB, and asked for 768 KiB more");
    dir.step("huge").exits(0).says("part of a hugetlb page");
    dir.step("cgroup")
        .exits(0)
        .says("rdma cgroup /sys/fs/cgroup/capped allows 20");
    dir.step("held")
        .says("rdma cgroup /sys/fs/cgroup/capped allows 20");
    dir.step("maps").exits(0).says("vm.max_map_count, 300");
}

#[test]
fn a_full_disk_and_a_noexec_folder_do_not_stop_the_program() {
    let dir = with_program();
    guest::run(
        &dir,
        r#"
        mkdir /run/tiny /run/noexec
        mount -t tmpfs -o size=40k tmpfs /run/tiny
        mount -t tmpfs -o noexec,mode=755 tmpfs /run/noexec
        export XDG_CACHE_HOME=/run/noexec TMPDIR=/run/noexec
        step full mrbench trace -o /run/tiny/run --no-stacks -- ./traced loop 400 4096
        step again mrbench trace /run/tiny/run
        umount /run/tiny /run/noexec
    "#,
    );
    dir.step("full").exits(0).says("The disk may be full");
    dir.step("again")
        .exits(0)
        .prints("The disk may be full")
        .prints("registrations and");
}

#[test]
fn a_replay_has_the_traces_faults_and_can_be_compared() {
    let dir = with_program();
    guest::run(
        &dir,
        r#"
        step fresh mrbench trace -o run -- ./traced fresh 5 1048576
        export MRBENCH_PROBES=faults
        mrbench replay run -q --rounds 1 -n 2 -o all
        mrbench replay run -q --rounds 1 -n 2 --modes plain --touched -o touched
        step scattered mrbench replay run -q --rounds 1 -n 2 --modes scattered
    "#,
    );
    dir.step("fresh")
        .exits(0)
        .says("Page faults took")
        .says("the memory was freed and mapped again");
    assert_eq!(
        dir.rows("all", "workload=replay size_bytes=1048576 status=ok")
            .len(),
        9
    );
    dir.expect("all", "mode=plain op=reg", "ok", "faults");
    dir.expect("all", "mode=odp", "ok", "ODP delays the page faults");
    dir.step("scattered").exits(2).prints("add --touched");
    dir.mrbench("compare all touched")
        .prints("replay plain total")
        .prints("script is");
}

#[test]
fn open_mpi_on_ucx_shows_when_its_cache_misses_and_why() {
    let dir = Scratch::new();
    dir.build_program(
        "sender",
        include_str!("../common/sender.c"),
        "-l:libmpi.so.40",
    );
    guest::run(
        &dir,
        r#"
        unset LD_LIBRARY_PATH
        export UCX_NET_DEVICES=rxe0:1 UCX_TLS=rc_verbs,ud_verbs,self UCX_UD_VERBS_ETH_DGID_CHECK=n
        export OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1 TMPDIR=/run
        mpi="mpirun -n 2 --oversubscribe --mca pml ucx --mca pml_ucx_tls any --mca pml_ucx_devices any --mca btl self --mca osc ucx"
        step reused mrbench trace -o reused -- $mpi ./sender
        step fresh env MALLOC_MMAP_THRESHOLD_=65536 mrbench trace -o fresh -- $mpi ./sender fresh
        step unmatched mrbench trace -- $mpi ./sender unmatched
    "#,
    );
    dir.step("unmatched")
        .exits(0)
        .first_finding("UCX's receive pool keeps growing after start-up")
        .first_finding("messages that nobody receives");
    for (run, count) in [("reused", 1), ("fresh", 10)] {
        let done = dir
            .step(run)
            .exits(0)
            .says("own pools took")
            .says("main > MPI_Send");
        assert_eq!(
            done.err.contains("MALLOC_MMAP_MAX_"),
            run == "fresh",
            "{}",
            done.err
        );
        assert!(!done.err.contains("growing"), "{}", done.err);
        let calls = dir.table(&format!("{run}/calls.csv"));
        let of_messages = calls.iter().filter(|call| {
            call["op"] == "reg" && (1048576.0..1060000.0).contains(&number(call, "size_bytes"))
        });
        assert_eq!(
            of_messages
                .map(|call| &call["pid"])
                .counts()
                .into_values()
                .collect_vec(),
            [count; 2]
        );
    }
}

#[test]
fn programs_that_need_rdma_cm_run_and_can_be_traced() {
    let dir = Scratch::new();
    guest::run(
        &dir,
        r#"
        unset LD_LIBRARY_PATH
        # both NAME ADDRESS COMMAND...: a server, and a client that tries until the server listens.
        both() {
            local name=$1 address=$2; shift 2
            mrbench trace -q -o $name/server -- "$@" &
            until mrbench trace -q --force -o $name/client -- "$@" $address; do sleep 1; done
            wait $!
        }
        both perftest 192.0.2.1 ib_write_bw -d rxe0 -R -s 65536 -n 20 -F
        both libfabric 127.1.0.1 fi_pingpong -p verbs -e msg -I 5 -S 65536
    "#,
    );
    dir.mrbench("trace perftest")
        .exits(0)
        .prints("worst of 2 processes")
        .prints("128 KiB");
    dir.mrbench("trace libfabric")
        .exits(0)
        .prints("worst of 2 processes")
        .prints("libfabric");
}
