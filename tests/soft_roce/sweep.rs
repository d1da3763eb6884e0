//! The sweep on real verbs: Soft-RoCE in the lab.

use crate::common::*;
use crate::guest;

#[test]
fn every_mode_registers_and_nothing_is_left_behind() {
    let dir = Scratch::new();
    dir.build_interposer();
    guest::run(
        &dir,
        r#"
        pins() { echo 1 >/proc/sys/vm/stat_refresh; awk '/pin_acquired/ {a=$2} /pin_released/ {print a - $2}' /proc/vmstat; }
        before=$(pins)
        step all mrbench -s 1,3000,2M,16M --offset 4000 --rounds 2 -o all
        step options mrbench -s 64K,3M --rounds 1 --cold --cpu 1 --numa-node 0 -o options \
            --access remote-read,remote-write,remote-atomic
        step crossed mrbench -s 3M --modes contiguous+odp,plain+odp --rounds 1 -o crossed
        step regions rdma resource show mr
        echo $(($(pins) - before)) >pins
        step doctor mrbench doctor --format json

        export LD_PRELOAD=$PWD/interpose.so
        watch="env WATCH=1 mrbench -q -s 3000 --offset 100 --rounds 1 -n 1"
        step aligned $watch --modes plain,odp
        step unaligned $watch --modes contiguous --unaligned --access remote-read
        step skipping env WATCH=1 mrbench -q -s 3000 --offset 8292 --rounds 1 -n 1 --modes plain
        step busy env FAIL_DEREG=6 mrbench -q --no-copy --modes plain -s 4K -n 9 -o busy
    "#,
    );
    dir.step("skipping").exits(0).says("region 0 3100 ");
    dir.step("all")
        .exits(0)
        .prints("rxe0, kernel")
        .prints("emulated clock");
    assert_eq!(
        dir.rows("all", "workload=sweep device=rxe0 clock=emulated status=ok")
            .len(),
        24
    );
    assert_eq!(dir.rows("all", "mode=contiguous huge_percent=100").len(), 8);
    assert_eq!(dir.rows("all", "workload=sweep huge_percent=0").len(), 16);
    assert_eq!(
        dir.environment("all")["thp_enabled"],
        "always",
        "plain must have been at risk of huge pages"
    );
    dir.step("crossed").exits(0);
    dir.expect("crossed", "mode=contiguous+odp huge_percent=100", "ok", "");
    dir.expect("crossed", "mode=odp huge_percent=0", "ok", "");
    dir.step("options").exits(0);
    dir.expect("options", "workload=sweep", "ok", "remote-atomic");
    assert_eq!(dir.step("regions").exits(0).out, "");
    assert_eq!(dir.read("pins").trim(), "0");
    assert_eq!(
        dir.step("doctor").exits(0).json()["devices"][0]["kind"],
        "software"
    );
    dir.step("aligned")
        .exits(0)
        .says("region 0 3100 0x1\n")
        .says("region 0 3100 0x41\n");
    dir.step("unaligned").exits(0).says("region 100 3000 0x5\n");
    dir.step("busy")
        .says("cannot deregister the region: EBUSY")
        .says("deregistered again");
    dir.expect("busy", "workload=sweep samples=3", "failed", "EBUSY");
}

#[test]
fn limits_and_missing_huge_pages_are_named() {
    let dir = Scratch::new();
    guest::run(
        &dir,
        r#"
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
        step hidden unshare -m sh -c "mount -t tmpfs tmpfs /dev/infiniband; mrbench -d rxe0"
    "#,
    );
    dir.step("memlock")
        .exits(1)
        .says("this process may lock 8 MiB")
        .says("LimitMEMLOCK");
    dir.expect("memlock", "size_bytes=4194304", "ok", "");
    dir.expect("memlock", "mode=odp", "ok", "");
    for mode in ["plain", "contiguous"] {
        dir.expect(
            "memlock",
            &format!("workload=sweep mode={mode} size_bytes=16777216"),
            "failed",
            "memlock",
        );
    }
    dir.step("none").exits(2).says("EPERM").says("memlock");
    dir.step("doctor")
        .exits(0)
        .prints("may pin: 8 MiB")
        .prints("LimitMEMLOCK");

    dir.step("empty").exits(2);
    dir.expect("empty", "", "unsupported", "pool is empty");
    dir.step("off").exits(0);
    dir.expect(
        "off",
        "mode=contiguous",
        "unsupported",
        "transparent huge pages of 2 MiB are off",
    );
    dir.step("giant").exits(0);
    dir.expect("giant", "huge_percent=100", "ok", "");
    dir.step("pool").exits(1);
    dir.expect(
        "pool",
        "mode=hugetlb-2m size_bytes=8388608 huge_percent=100",
        "ok",
        "",
    );
    dir.expect(
        "pool",
        "mode=contiguous size_bytes=8388608 huge_percent=100",
        "ok",
        "2 MiB hugetlb pool",
    );
    dir.expect("pool", "size_bytes=16777216", "failed", "which has 4 free");
    assert!(dir.read("free").ends_with(" 4\n"));

    dir.step("cgroup").exits(1).says("cgroup memory limit");
    assert_eq!(dir.read("kills").trim(), "oom_kill 0");
    dir.step("full").exits(1).says("ENOSPC").prints("rxe0");
    assert!(!dir.table("full/samples.csv").is_empty());
    assert!(!dir.path("full/.summary.csv.new").exists());
    dir.mrbench("report full -o full.html").exits(0);
    assert_eq!(dir.environment("full")["complete"], "false");
    dir.step("hidden")
        .exits(2)
        .says("/dev/infiniband is missing");
}

#[test]
fn two_devices_take_turns_and_losing_them_is_a_regression() {
    let dir = Scratch::new();
    guest::run(
        &dir,
        "
        ip link set dummy0 up; rdma link add second type rxe netdev dummy0
        step both mrbench sweep -d rxe0,second -s 4K --rounds 2 -o both
        step sides mrbench ab -q --a '-d rxe0' --b '-d second' -s 4K --rounds 4 --threshold 1000 -o sides
        rdma link del second; rdma link del rxe0
        step gone mrbench -s 4K --rounds 1 -o gone
    ",
    );
    dir.step("both")
        .exits(0)
        .says("rxe0, second: round 1 of 2\nrxe0, second: round 2 of 2");
    assert_eq!(
        dir.rows("both/second", "device=second status=ok rounds=2")
            .len(),
        7
    );
    assert_eq!(dir.environment("both/second")["device_kind"], "software");
    dir.mrbench("compare both/rxe0 both/second --threshold 1000")
        .exits(0)
        .prints("second, kernel");
    let [first, second] = ["both/rxe0", "both/second"].map(|run| dir.environment(run));
    assert_eq!(first["pairing"], second["pairing"]);
    dir.step("sides").exits(0).prints("odp reg");
    dir.expect("sides/b", "device=second rounds=4", "ok", "");
    dir.step("gone").exits(0).says("using io_uring");
    dir.mrbench("compare both/rxe0 gone")
        .exits(1)
        .prints("rxe0 is gone");
}
