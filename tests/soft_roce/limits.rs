//! Settings of real hosts that make registration fail, or only seem to.

use crate::common::*;
use crate::guest;

#[test]
fn each_failure_of_fork_protection_names_its_cause_and_its_cure() {
    let dir = Scratch::new();
    dir.build_interposer();
    guest::run(
        &dir,
        r#"
        quick="-q --rounds 1 -n 2"
        echo 2 >/proc/sys/vm/nr_hugepages
        step split fork_safe mrbench $quick --modes hugetlb-2m -s 4K,2M -o split
        step whole fork_safe env RDMAV_HUGEPAGES_SAFE=1 mrbench $quick --modes hugetlb-2m -s 4K,2M -o whole
        step doctor fork_safe mrbench doctor

        echo 500 >/proc/sys/vm/max_map_count
        held="mrbench held $quick --modes plain --held 400 --held-gap 4K"
        step maps fork_safe $held
        step unprotected $held
    "#,
    );
    dir.step("split")
        .exits(1)
        .says("EINVAL")
        .says("RDMAV_HUGEPAGES_SAFE=1");
    dir.expect("split", "size_bytes=2097152", "ok", "");
    dir.step("whole").exits(0);
    assert_eq!(dir.environment("whole")["fork_safety"], "enabled");
    dir.mrbench("compare split whole")
        .prints("RDMAV_HUGEPAGES_SAFE");
    dir.step("doctor").prints("RDMAV_FORK_SAFE is set");
    dir.step("maps")
        .exits(1)
        .says("vm.max_map_count, 500")
        .says("unset RDMAV_FORK_SAFE");
    dir.step("unprotected").exits(0);
}

#[test]
fn a_fork_variable_that_does_nothing_is_no_obstacle() {
    let Some(recent) = guest::recent_rdma_core() else {
        return;
    };
    let dir = Scratch::new();
    dir.build_interposer();
    guest::run(
        &dir,
        &format!(
            "export LD_LIBRARY_PATH={recent}
            step zero fork_safe env RDMAV_FORK_SAFE=0 RDMAV_HUGEPAGES_SAFE=1 mrbench doctor
            step unneeded env RDMAV_FORK_SAFE=1 mrbench doctor
            step needed fork_safe mrbench doctor"
        ),
    );
    for step in ["zero", "unneeded"] {
        assert!(
            !dir.step(step).prints("rxe0").out.contains("RDMAV_"),
            "{step}"
        );
    }
    dir.step("needed").prints("RDMAV_FORK_SAFE is set");
}

#[test]
fn a_cgroups_file_cache_is_available_and_its_hugetlb_limit_is_no_crash() {
    let dir = Scratch::new();
    guest::run(
        &dir,
        r#"
        echo +memory +hugetlb >/sys/fs/cgroup/cgroup.subtree_control
        group=/sys/fs/cgroup/job; mkdir $group
        echo 160M >$group/memory.max; echo 4M >$group/hugetlb.2MB.max; echo 8 >/proc/sys/vm/nr_hugepages
        # The multi-generational LRU would hardly call any of it active.
        echo n >/sys/kernel/mm/lru_gen/enabled
        cached=/run/disk/cached; head -c 100M /dev/zero >$cached; sync; echo 1 >/proc/sys/vm/drop_caches
        echo $$ >$group/cgroup.procs
        cat $cached $cached $cached >/dev/null
        awk '/^active_file/ { print $2 }' $group/memory.stat >active
        quick="-q --rounds 1 -n 1"
        step cache mrbench $quick --modes plain -s 64M --no-copy
        rm $cached
        step touch mrbench threads $quick --modes hugetlb-2m -s 4M,8M --threads 1 -o touch
        step ceiling mrbench ceiling -q --modes hugetlb-2m -o ceiling
    "#,
    );
    dir.step("cache").exits(0);
    dir.step("touch").exits(1).says("cgroup hugetlb limit");
    dir.expect("touch", "size_bytes=4194304", "ok", "");
    dir.expect("ceiling", "size_bytes=4194304", "ok", "");
    let active: u64 = dir.read("active").trim().parse().unwrap();
    assert!(
        active > 64 << 20,
        "only {active} bytes of cache were active"
    );
}

#[test]
fn the_self_test_passes() {
    let dir = Scratch::new();
    guest::run(
        &dir,
        "step test mrbench doctor --self-test -d rxe0 -o report.txt",
    );
    // How far it gets within its minute depends on the host, and it says so.
    let (done, report) = (dir.step("test").exits(0), dir.read("report.txt"));
    assert!(report.contains("\npingpong,odp,"), "{report}");
    assert!(
        report.contains("\nceiling,odp,4194304,") || done.out.contains("ceiling: "),
        "{report}"
    );
}
