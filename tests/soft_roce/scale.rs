//! threads, held, churn and ceiling on Soft-RoCE.

use crate::common::*;
use crate::guest;

#[test]
fn each_workload_runs_in_every_mode_and_leaves_nothing() {
    let dir = Scratch::new();
    guest::run(
        &dir,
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
    for (run, rows) in [("threads", 24), ("cold", 9), ("held", 16), ("churn", 18)] {
        assert_eq!(dir.rows(run, "device=rxe0 status=ok").len(), rows, "{run}");
    }
    dir.step("partial").exits(1).says("memlock");
    assert_eq!(dir.read("left"), "");
}

#[test]
fn the_ceiling_names_each_limit() {
    let dir = Scratch::new();
    guest::run(
        &dir,
        r#"
        step memlock nobody mrbench ceiling -q --modes plain,odp -s 16M -o memlock
        echo 3 >/proc/sys/vm/nr_hugepages
        step pool mrbench ceiling -q --modes hugetlb-2m -o pool
        step held nobody mrbench held -q --modes plain --held 10,5000 --rounds 1 -o held
    "#,
    );
    dir.step("memlock").exits(0);
    assert_eq!(
        dir.rows("memlock", "mode=plain size_bytes=8388608").len(),
        2
    );
    dir.expect("memlock", "mode=plain", "ok", "limit: memlock, 8 MiB");
    dir.expect("memlock", "mode=odp", "ok", "the size asked for");
    dir.step("pool").exits(0);
    dir.expect("pool", "size_bytes=6291456", "ok", "the hugetlb pool");
    dir.step("held")
        .exits(1)
        .says("with 2048 held")
        .says("memlock");
}
