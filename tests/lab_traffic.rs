//! remap, first-access and reopen on Soft-RoCE.

mod common;
use common::*;
use std::io::Write;

#[test]
fn remapping_delivers_fresh_data_unless_a_pinned_region_is_reused() {
    let place = Place::new();
    place.lab(
        "",
        "
        step fresh mrbench remap -q -s 1,5000,1M --rounds 1 -n 3 -o fresh
        mrbench remap -q -s 5000 --offset 77 --unaligned --modes plain,contiguous -m 1024 --rounds 1 -n 2
        step reuse mrbench remap -q -s 64K --reuse --rounds 1 -n 3 -o reuse
        step first mrbench first-access -q -s 3000,256K --rounds 1 -n 2 -o first
        ip link set lab0 down
        step down mrbench remap -q -s 4K --modes plain -o down
        step sweep mrbench -q -s 4K --rounds 1 -o sweep
    ",
    );
    place.step("fresh").exits(0).prints("dontneed");
    assert_eq!(place.rows("fresh", "status=ok samples=3").len(), 3 * 3 * 8);
    let mean =
        |filter: &str| place.rows("fresh", filter).iter().map(|row| number(row, "mean_ns")).sum::<f64>();
    assert!((mean("") / mean("op=total") - 2.0).abs() < 1e-4, "the total is the sum of the phases");

    place.step("reuse").exits(1).says("stale data: a transfer of 64 KiB differs at byte offset 0");
    place.expect("reuse", "mode=odp", "ok", "--reuse");
    place.expect("reuse", "mode=plain", "failed", "stale data");
    place.expect("reuse", "mode=contiguous", "failed", "stale data");

    place.step("first").exits(0).prints("Is ODP cheaper on touched").prints("Is ODP cheaper on untouched");
    for mode in ["plain", "odp", "contiguous"] {
        assert_eq!(place.rows("first", &format!("mode={mode} status=ok")).len(), 2 * 2 * 5);
    }
    place.expect("first", "mode=odp-implicit", "unsupported", "no implicit");
    let rdma_core: u32 = place.environment("first")["libibverbs"].split('.').nth(2).unwrap().parse().unwrap();
    let (status, note) = if rdma_core < 59 { ("unsupported", "rdma-core 59") } else { ("ok", "") };
    place.expect("first", "mode=odp-prefetch", status, note);

    place.step("down").exits(2).says("port 1 of rxe0 is down");
    place.step("sweep").exits(0);
    place.mrbench("compare fresh fresh").exits(0).prints("remap odp unmap");
    place.mrbench("report first -o first.html").exits(0);
    assert!(place.read("first.html").contains("first-access-cold: time per call"));
}

#[test]
fn prefetch_works_with_a_recent_rdma_core() {
    let Ok(prefix) = std::env::var("MRBENCH_TEST_RDMA_CORE") else {
        assert!(std::env::var_os("CI").is_none(), "CI skips no lab test");
        // Written past the test harness's capture, so that it is seen.
        return writeln!(
            std::io::stderr(),
            "SKIPPED: prefetch needs MRBENCH_TEST_RDMA_CORE; see scripts/test"
        )
        .unwrap();
    };
    let place = Place::new();
    place.lab(
        "",
        &format!(
            "
        export LD_LIBRARY_PATH={}/lib
        mrbench sweep -q --modes odp-prefetch -s 1,1M --rounds 1 -o sweep
        mrbench first-access -q --modes odp-prefetch -s 256K --rounds 1 -n 2 -o first
    ",
            shlex::try_quote(&prefix).unwrap()
        ),
    );
    place.expect("sweep", "", "ok", "");
    assert_eq!(place.rows("first", "op=prefetch status=ok").len(), 2);
}

#[test]
fn a_transfer_over_the_largest_message_is_split() {
    let place = Place::new();
    // On this kernel Soft-RoCE's largest message is 8 MiB.
    place.lab(
        "--kernel 6.1",
        "
        step split mrbench remap -q --modes plain -s 9000001 --rounds 1 -n 1 -o split
        step whole mrbench pingpong --loopback -s 9000001 -n 2 --out whole
    ",
    );
    place.step("split").exits(0);
    place.step("whole").exits(2).prints("largest is 8 MiB");
}

#[test]
fn a_device_comes_back_whole_after_it_is_added_again() {
    let place = Place::new();
    place.lab(
        "",
        r#"
        step plain mrbench reopen -q --rounds 1 -n 3 -o plain
        # Returns once the measuring process has begun to use the device.
        started() { until [ -e "$1/summary.csv" ]; do sleep 0.1; done; sleep 3; }
        step again mrbench reopen -q --modes plain --rounds 1 -n 25 --pause 0.3 --timeout 60 -o again &
        started again; rdma link del rxe0; sleep 1; rdma link add rxe0 type rxe netdev lab0; wait
        step gone mrbench reopen -q --modes plain --rounds 1 -n 9999 --pause 0.1 --timeout 1 -o gone &
        started gone; rdma link del rxe0; wait
    "#,
    );
    place.step("plain").exits(0);
    assert_eq!(place.rows("plain", "status=ok note=").len(), 3 * 7);
    place.step("again").exits(0);
    place.expect("again", "samples=25", "ok", "re-registered, and carried a checked transfer again");
    place.step("gone").says("rxe0 has gone and not come back");
    place.expect("gone", "", "failed", "has gone");
}

#[test]
fn io_uring_times_the_phases_that_it_has() {
    let place = Place::new();
    let ops =
        |run| place.rows(run, "status=ok").iter().map(|row| row["op"].clone()).collect::<Vec<_>>().join(" ");
    place
        .mrbench("remap -d io_uring --modes plain -s 64K --rounds 1 -o remap")
        .exits(0)
        .prints("no data was checked");
    assert_eq!(ops("remap"), "map fill reg dereg dontneed unmap total");
    place.mrbench("reopen -d io_uring --modes plain --rounds 1 -n 3 -o reopen").exits(0);
    assert_eq!(ops("reopen"), "open reg dereg close total");
    for command in ["pingpong --loopback", "first-access", "remap --reuse"] {
        place.mrbench(&format!("{command} -d io_uring")).exits(2).says("has no queue pairs");
    }
    place.mrbench("pingpong -o -c").exits(2).says("pins nothing");
}
