//! Two NUMA nodes, which the kernel makes by cutting the guest's one in half.

use crate::common::*;

#[test]
fn pages_are_where_they_are_said_to_be_and_the_guard_knows_the_policy() {
    let dir = Scratch::new();
    dir.build_cases();
    let script = r#"
        step segment numactl --preferred 1 mrbench trace -- ./cases segment
        mrbench ceiling -q --modes plain -o guard
        quick="mrbench -q --rounds 2 -n 1 --modes plain --no-copy"
        step far $quick -s 1M --numa-node 1 -o far
        step near $quick -s 1M --numa-node 0 -o near
        step policy numactl --membind 1 $quick -s 300M

        echo 4 >/sys/devices/system/node/node0/hugepages/hugepages-2048kB/nr_hugepages
        echo +cpuset >/sys/fs/cgroup/cgroup.subtree_control; mkdir /sys/fs/cgroup/job
        echo 1 >/sys/fs/cgroup/job/cpuset.mems; echo $$ >/sys/fs/cgroup/job/cgroup.procs
        step cpuset $quick -s 300M
        step pool mrbench threads -q --modes hugetlb-2m -s 2M --threads 1
        grep oom_kill /proc/vmstat >kills
    "#;
    dir.boot(
        "--cpus 1 --memory 512M --append 'numa=fake=2 mitigations=off cryptomgr.notests'",
        script,
    );
    let segment = dir
        .step("segment")
        .first_finding("8 MiB of shared memory, all of it on NUMA node 1");
    assert!(!segment.err.contains("uge pages"), "{segment:?}");
    let placed = dir.table("far/placement.csv");
    let column = |name: &str| {
        placed
            .iter()
            .map(|row| row[name].clone())
            .collect::<Vec<_>>()
    };
    assert_eq!(
        ["round", "cpus", "page_nodes"].map(column),
        [["1", "2"], ["0", "0"], ["1", "1"]]
    );
    dir.mrbench("compare near far").prints("page_nodes_used");
    for step in ["policy", "cpuset", "pool"] {
        dir.step(step)
            .exits(2)
            .says("does not fit")
            .says("NUMA nodes");
    }
    dir.expect("guard", "", "ok", "memory guard");
    assert_eq!(dir.read("kills"), "oom_kill 0\n");
}
