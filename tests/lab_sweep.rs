//! The sweep on real verbs: Soft-RoCE in the lab.

mod common;
use common::*;

#[test]
fn every_mode_registers_and_nothing_is_left_behind() {
    let place = Place::new();
    place.build_interposer();
    place.lab("", r#"
        pins() { echo 1 >/proc/sys/vm/stat_refresh; awk '/pin_acquired/ {a=$2} /pin_released/ {print a - $2}' /proc/vmstat; }
        before=$(pins)
        step all mrbench -s 1,3000,2M,16M --offset 4000 --rounds 2 -o all
        step options mrbench -s 64K,3M --rounds 1 --cold --cpu 1 --numa-node 0 -o options \
            --access remote-read,remote-write,remote-atomic,relaxed-ordering
        step regions rdma resource show mr
        echo $(($(pins) - before)) >pins
        step doctor mrbench doctor --format json

        export LD_PRELOAD=$PWD/interpose.so
        watch="env WATCH=1 mrbench -q -s 3000 --offset 100 --rounds 1 -n 1"
        step aligned $watch --modes plain,odp
        step unaligned $watch --modes contiguous --unaligned --access remote-read,relaxed-ordering
        step busy env FAIL_DEREG=6 mrbench -q --no-copy --modes plain -s 4K -n 9 -o busy
    "#);
    place.step("all").exits(0).prints("rxe0, kernel").prints("emulated clock");
    assert_eq!(place.rows("all", "workload=sweep device=rxe0 clock=emulated status=ok").len(), 24);
    assert_eq!(place.rows("all", "mode=contiguous huge_percent=100").len(), 8);
    assert_eq!(place.rows("all", "workload=sweep huge_percent=0").len(), 16);
    assert_eq!(
        place.environment("all")["thp_enabled"],
        "always",
        "plain must have been at risk of huge pages"
    );
    place.step("options").exits(0);
    place.expect("options", "workload=sweep", "ok", "remote-atomic");
    assert_eq!(place.step("regions").exits(0).out, "");
    assert_eq!(place.read("pins").trim(), "0");
    assert_eq!(place.step("doctor").exits(0).json()["devices"][0]["kind"], "software");
    place.step("aligned").exits(0).says("region 0 3100 0x1\n").says("region 0 3100 0x41\n");
    place.step("unaligned").exits(0).says("region 100 3000 0x100005\n");
    place.step("busy").says("cannot deregister the region: EBUSY");
    place.expect("busy", "workload=sweep samples=3", "failed", "EBUSY");
}

#[test]
fn limits_and_missing_huge_pages_are_named() {
    let place = Place::new();
    place.lab("--memory 7G", r#"
        quick="mrbench -q --rounds 1 -n 2"
        step memlock nobody sh -c "ulimit -S -l 64; $quick -s 4M,16M -o memlock"
        step none nobody sh -c "ulimit -l 0; $quick -s 4K --modes plain -o none"
        step doctor nobody mrbench doctor
        step empty $quick --modes hugetlb-2m,hugetlb-1g -s 4K -o empty
        echo never >/sys/kernel/mm/transparent_hugepage/enabled
        step off $quick --modes plain,contiguous -s 4M -o off
        echo 4 >/proc/sys/vm/nr_hugepages
        echo 1 >/sys/kernel/mm/hugepages/hugepages-1048576kB/nr_hugepages
        step giant $quick --modes hugetlb-1g -s 4K -o giant
        echo 0 >/sys/kernel/mm/hugepages/hugepages-1048576kB/nr_hugepages
        step pool $quick --modes hugetlb-2m,contiguous -s 4K,8M,16M -o pool
        grep HugePages_Free /proc/meminfo >free

        echo +memory >/sys/fs/cgroup/cgroup.subtree_control
        mkdir /sys/fs/cgroup/small; echo 200M >/sys/fs/cgroup/small/memory.max
        step cgroup sh -c "echo \$\$ >/sys/fs/cgroup/small/cgroup.procs; $quick --modes plain -s 1M,256M -o cgroup"
        grep 'oom_kill ' /sys/fs/cgroup/small/memory.events >kills

        mkdir /run/full; mount -t tmpfs -o size=32k tmpfs /run/full
        step full mrbench -q --modes plain -s 1..4K -n 51 -o /run/full/run
        cp -r /run/full/run full
        rm -r /dev/infiniband
        step hidden mrbench -d rxe0
    "#);
    place.step("memlock").exits(1).says("this process may lock 8 MiB").says("LimitMEMLOCK");
    place.expect("memlock", "size_bytes=4194304", "ok", "");
    place.expect("memlock", "mode=odp", "ok", "");
    for mode in ["plain", "contiguous"] {
        place.expect(
            "memlock",
            &format!("workload=sweep mode={mode} size_bytes=16777216"),
            "failed",
            "memlock",
        );
    }
    place.step("none").exits(2).says("EPERM").says("memlock");
    place.step("doctor").exits(0).prints("may pin: 8 MiB").prints("LimitMEMLOCK");

    place.step("empty").exits(2);
    place.expect("empty", "", "unsupported", "pool is empty");
    place.step("off").exits(0);
    place.expect("off", "mode=contiguous", "unsupported", "transparent huge pages are off");
    place.step("giant").exits(0);
    place.expect("giant", "huge_percent=100", "ok", "");
    place.step("pool").exits(1);
    place.expect("pool", "mode=hugetlb-2m size_bytes=8388608 huge_percent=100", "ok", "");
    place.expect("pool", "mode=contiguous size_bytes=8388608 huge_percent=100", "ok", "2 MiB hugetlb pool");
    place.expect("pool", "size_bytes=16777216", "failed", "which has 4 free");
    assert!(place.read("free").ends_with(" 4\n"));

    place.step("cgroup").exits(1).says("cgroup memory limit");
    assert_eq!(place.read("kills").trim(), "oom_kill 0");
    place.step("full").exits(1).says("ENOSPC").prints("rxe0");
    assert!(!place.table("full/samples.csv").is_empty());
    assert_eq!(place.environment("full")["complete"], "false");
    place.step("hidden").exits(2).says("/dev/infiniband is missing");
}

#[test]
fn a_kernel_without_odp_says_so() {
    let place = Place::new();
    place.mrbench("lab --kernel 6.1 -- mrbench sweep -s 4K -o run").exits(0);
    place.expect("run", "mode=odp", "unsupported", "no on-demand paging");
    place.expect("run", "mode=plain", "ok", "");
    assert!(place.environment("run")["kernel"].starts_with("6.1."));
}
