//! `trace` and `doctor --pid` give the right answer first, and no false one.

use crate::common::*;
use crate::guest;
use itertools::Itertools;

pub fn run(script: &str) -> Scratch {
    let dir = Scratch::new();
    dir.build_cases();
    dir.build_interposer();
    guest::run(&dir, script);
    dir
}

#[test]
fn a_healthy_job_gets_a_clean_summary() {
    let dir = run(r#"
        step healthy mrbench trace -o healthy -- ./cases healthy
        step running mrbench trace -- sh -c 'HOLD=/run/threads.pid ./cases threads >/dev/null 2>&1 & until [ -s /run/threads.pid ]; do sleep 0.1; done'
        step doctor mrbench doctor --pid $(cat /run/threads.pid)
        kill $(cat /run/threads.pid)
    "#);
    let stored = dir.mrbench("trace healthy").exits(0).out;
    for text in [dir.step("healthy").exits(0).err, stored] {
        assert!(
            text.contains("9 registrations") && text.contains("pinned up to 2 MiB"),
            "{text}"
        );
        assert!(text.contains("ended when its device was closed"), "{text}");
        for false_alarm in ["failed", "again", "never deregistered", "growing", "fault:"] {
            assert!(!text.contains(false_alarm), "{false_alarm}: {text}");
        }
    }
    let calls = dir.table("healthy/calls.csv");
    assert_eq!(calls[0]["status"], "probe");
    assert_eq!(
        calls.iter().map(|call| &call["domain"]).unique().count(),
        10
    );
    let running = dir
        .step("running")
        .exits(0)
        .says("was still running, and held 2 regions");
    let running = running.says("outlived the traced command");
    assert!(!running.err.contains("never deregistered"));
    dir.step("doctor").prints("regions: 2");
}

#[test]
fn repeats_say_only_what_the_record_shows() {
    let dir = run(r#"
        for case in slow-down remapped-pool forgotten; do step $case mrbench trace -- ./cases $case; done
        ip link add other type dummy; ip link set other up; rdma link add second type rxe netdev other
        step both mrbench trace -- ./cases both-devices
        rdma link del second; ip link del other
    "#);
    let stays = dir.step("slow-down").exits(0).says("a cache would work");
    assert!(!stays.err.contains("freed"), "{stays:?}");
    let remapped = dir
        .step("remapped-pool")
        .exits(0)
        .says("cannot tell whether");
    assert!(!remapped.err.contains("would work"), "{remapped:?}");
    let forgotten = dir
        .step("forgotten")
        .exits(0)
        .first_finding("outlives its memory");
    assert!(
        !forgotten
            .says("5 regions registered, but at fault")
            .err
            .contains("again")
    );
    let both = dir.step("both").exits(0).says("By device");
    assert!(
        !both
            .says("20 ranges on more than one device (rxe0 and second)")
            .err
            .contains("again")
    );
}

#[test]
fn a_call_that_succeeds_can_be_the_fault() {
    let dir = run(r#"
        step protected env FORK_INIT=1 mrbench trace -- ./cases part-of-a-page
        step unprotected mrbench trace -- ./cases part-of-a-page
        step odp mrbench trace -- ./cases read-only
    "#);
    dir.step("protected")
        .exits(0)
        .first_finding("part of a page under fork protection")
        .says("because main (cases) called ibv_fork_init");
    assert!(!dir.step("unprotected").exits(0).err.contains("fork"));
    dir.step("odp")
        .exits(0)
        .first_finding("write access to read-only pages");
}

#[test]
fn a_failure_is_diagnosed_from_the_mapping() {
    let dir = run(r#"
        # both NAME COMMAND...: traces it, and runs doctor on it while it waits.
        both() {
            local name=$1; shift
            step $name env HOLD=/run/$name.pid mrbench trace -- "$@" &
            until [ -s /run/$name.pid ] || [ -e $name.code ]; do sleep 0.1; done
            step $name-doctor mrbench doctor --pid $(cat /run/$name.pid)
            kill $(cat /run/$name.pid); wait
        }
        step empty mrbench trace -- ./cases hugetlb unreserved
        step short mrbench trace -- ./cases short-file /dev/shm/short; rm /dev/shm/short
        echo 4 >/proc/sys/vm/nr_hugepages
        echo +hugetlb >/sys/fs/cgroup/cgroup.subtree_control
        group=/sys/fs/cgroup/pod; mkdir $group; echo 0 >$group/hugetlb.2MB.max
        both cgroup sh -c "echo \$\$ >$group/cgroup.procs; exec ./cases hugetlb"
        echo 300 >/proc/sys/vm/max_map_count
        both mappings env FORK_INIT=1 ./cases mappings
    "#);
    dir.step("empty")
        .exits(0)
        .first_finding("the 2 MiB pool is empty");
    dir.step("short")
        .exits(0)
        .first_finding("8 KiB into the range, maps /dev/shm/short past its end, at 8 KiB");
    for name in ["cgroup", "cgroup-doctor"] {
        dir.step(name)
            .first_finding("/sys/fs/cgroup/pod/hugetlb.2MB.max is 0");
    }
    let traced = dir
        .step("mappings")
        .says("main (cases) called ibv_fork_init");
    for done in [traced, dir.step("mappings-doctor")] {
        let done = done
            .first_finding("fork protection is on")
            .first_finding("vm.max_map_count");
        assert!(!format!("{done:?}").contains("FORK_SAFE"), "{done:?}");
    }
}

#[test]
fn a_replay_names_the_mode_that_matches_the_program() {
    let dir = run(r#"
        mrbench trace -q -o huge -- ./cases huge
        mrbench trace -q -o base -- ./cases pieces 1
        for run in huge base; do step $run mrbench replay $run -q --rounds 1 -n 1 --modes plain -o $run-again; done
    "#);
    dir.step("huge")
        .exits(0)
        .says("matches the program is contiguous")
        .says("huge pages already");
    dir.step("base")
        .exits(0)
        .says("matches the program is plain");
}
