//! threads, held, churn, ceiling and fleet on Soft-RoCE.

mod common;
use common::*;

#[test]
fn each_workload_runs_in_every_mode_and_leaves_nothing() {
    let place = Place::new();
    place.lab(
        "",
        r#"
        mrbench threads -q -s 8M --threads 1,2 --chunk 1M --rounds 1 -n 2 -o threads
        mrbench threads -q -s 8M --threads 2 --cold --rounds 1 -n 1 -o cold
        mrbench held -q --held 0,1000 --rounds 1 -o held
        mrbench churn -q -n 200 -o churn
        step partial nobody mrbench threads -q --modes plain -s 32M --threads 2 --chunk 1M --rounds 1
        mrbench held -q --modes plain --held 500 -n 999999999 -o long >/dev/null 2>&1 &
        until [ "$(rdma resource show mr | wc -l)" -ge 500 ]; do sleep 0.2; done
        kill $!; wait $! || :
        rdma resource show mr >left
    "#,
    );
    for (run, rows) in [("threads", 18), ("cold", 6), ("held", 12), ("churn", 18)] {
        assert_eq!(place.rows(run, "device=rxe0 status=ok").len(), rows, "{run}");
    }
    place.step("partial").exits(1).says("memlock");
    assert_eq!(place.read("left"), "");
}

#[test]
fn the_ceiling_names_each_limit() {
    let place = Place::new();
    place.lab(
        "--memory 512M",
        r#"
        step memlock nobody mrbench ceiling -q --modes plain,odp -s 16M -o memlock
        step guard mrbench ceiling -q --modes plain -o guard
        echo 3 >/proc/sys/vm/nr_hugepages
        step pool mrbench ceiling -q --modes hugetlb-2m -o pool
        step held nobody mrbench held -q --modes plain --held 10,5000 --rounds 1 -o held
        grep oom_kill /proc/vmstat >kills
    "#,
    );
    place.step("memlock").exits(0);
    assert_eq!(place.rows("memlock", "mode=plain size_bytes=8388608").len(), 2);
    place.expect("memlock", "mode=plain", "ok", "limit: memlock, 8 MiB");
    place.expect("memlock", "mode=odp", "ok", "the size asked for");
    place.step("guard").exits(0);
    place.expect("guard", "", "ok", "memory guard");
    place.step("pool").exits(0);
    place.expect("pool", "size_bytes=6291456", "ok", "the hugetlb pool");
    place.step("held").exits(1).says("with 2048 held").says("memlock");
    assert_eq!(place.read("kills"), "oom_kill 0\n");
}

#[test]
fn the_host_that_is_really_slow_is_the_one_flagged() {
    let place = Place::new();
    place.lab("--counted", r#"
        for rank in 0 1 2 3; do
            echo "node$rank" >/proc/sys/kernel/hostname
            [ $rank = 2 ] && slow="RDMAV_FORK_SAFE=1 RDMAV_HUGEPAGES_SAFE=1" || slow=
            env $slow SLURM_JOB_ID=7 SLURM_STEP_ID=0 SLURM_PROCID=$rank mrbench -q --modes plain --no-copy -s 4K,1M
        done
    "#);
    let runs = place.mrbench("fleet results/job-7.0 --format json").exits(1).json()["runs"].clone();
    let flagged: Vec<_> = runs.as_array().unwrap().iter().filter(|run| run["outlier"] == true).collect();
    assert_eq!(flagged.len(), 1);
    assert_eq!(flagged[0]["folder"], "results/job-7.0/node2-rank2");
    place.mrbench("fleet results").exits(1).prints("RDMAV_HUGEPAGES_SAFE is set to '1'; on most it is unset");
}
