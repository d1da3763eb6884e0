//! Diagnoses that must be true for the user's job, and not only for mrbench.

use crate::common::*;
use crate::guest;

#[test]
fn memlock_is_the_limit_that_the_users_programs_inherit() {
    let dir = Scratch::new();
    guest::run(
        &dir,
        r#"
        ulimit -H -l unlimited; ulimit -S -l 64
        step user nobody mrbench doctor
        step root mrbench doctor
        nobody mrbench -q -s 1M --modes plain --rounds 1 -n 1 -o run
        rdma link add second type rxe netdev lo; chmod 666 /dev/infiniband/*
        ulimit -l 65536
        start="nobody mrbench startup -q --size 40M --sample 2M --threads 1 --rounds 1"
        step one $start -d rxe0
        step two $start -d rxe0,second
        step pod nobody mrbench doctor
    "#,
    );
    dir.step("user")
        .exits(0)
        .prints("memlock is 64")
        .prints("ulimit -l $(ulimit -H -l)");
    assert!(
        !dir.step("root")
            .prints("memlock limit: 64")
            .prints("CAP_IPC_LOCK lifts it")
            .out
            .contains("memlock is")
    );
    assert_eq!(dir.environment("run")["memlock_inherited"], "65536");
    assert!(!dir.step("one").exits(0).out.contains("memlock"));
    dir.step("two")
        .exits(0)
        .prints("once for each of 2 devices");
    dir.step("pod")
        .prints("containerd")
        .prints("IPC_LOCK does nothing");
}

#[test]
fn doctor_finds_who_holds_pinned_memory_and_examines_that_process() {
    let dir = Scratch::new();
    dir.build_traced();
    guest::run(
        &dir,
        r#"
        echo +rdma >/sys/fs/cgroup/cgroup.subtree_control
        group=/sys/fs/cgroup/holder; mkdir $group; echo 'rxe0 hca_object=50' >$group/rdma.max
        sh -c "echo \$\$ >$group/cgroup.procs; RDMAV_FORK_SAFE=0 exec ./traced pin-and-unmap" >/run/ready &
        until [ -s /run/ready ]; do sleep 0.1; done
        step host mrbench doctor
        step job mrbench doctor --pid $!
        step other nobody mrbench doctor --pid $!
        kill $!
        step none mrbench doctor --pid 4000000
    "#,
    );
    let host = dir
        .step("host")
        .exits(0)
        .prints("traced (pid ")
        .prints("32 MiB pinned")
        .prints("regions: 1. It pins more than it maps");
    assert!(!host.out.contains("rdma cgroup"));
    let job = dir
        .step("job")
        .exits(0)
        .prints("32 MiB pinned")
        .prints("/sys/fs/cgroup/holder allows 50");
    assert!(!job.out.contains("FORK_SAFE"), "{job:?}");
    dir.step("other").exits(2).says("as root");
    dir.step("none").exits(2).says("no process 4000000");
}

#[test]
fn the_limit_of_fork_protection_is_predicted_and_found() {
    let dir = Scratch::new();
    dir.build_interposer();
    guest::run(
        &dir,
        r#"
        echo 600 >/proc/sys/vm/max_map_count
        step doctor mrbench doctor --format json
        fork_safe mrbench ceiling -q --modes plain -s 8M --chunk 4K --gap 4K -o gaps
    "#,
    );
    let found = dir
        .step("doctor")
        .prints("fork protection would allow about")
        .json();
    dir.expect("gaps", "op=total", "ok", "limit: vm.max_map_count, 600");
    let predicted = found["limits"]["regions_with_fork_protection"]
        .as_f64()
        .unwrap();
    // A process that has loaded libibverbs has more mappings than doctor starts with.
    let held = number(&dir.rows("gaps", "op=total")[0], "held");
    assert!(
        (predicted - 100.0..=predicted).contains(&held),
        "{held} {predicted}"
    );
}

#[test]
fn a_device_that_is_removed_is_named_as_the_cause() {
    let dir = Scratch::new();
    guest::run(
        &dir,
        r#"
        step ab mrbench ab -q -d rxe0 --a '' --b '' --modes plain -s 4K --rounds 9999 -o ab &
        until [ "$(cat ab/b/samples.csv 2>/dev/null | wc -l)" -gt 1 ]; do sleep 0.1; done
        rdma link del rxe0; wait
    "#,
    );
    dir.step("ab")
        .exits(2)
        .says("rxe0 was removed during the run");
}
