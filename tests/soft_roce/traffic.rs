//! remap, first-access and reopen on Soft-RoCE.

use crate::common::*;
use crate::guest;

#[test]
fn remapping_delivers_fresh_data_unless_a_pinned_region_is_reused() {
    let dir = Scratch::new();
    guest::run(
        &dir,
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
    dir.step("fresh").exits(0).prints("dontneed");
    assert_eq!(dir.rows("fresh", "status=ok samples=3").len(), 3 * 3 * 8);
    let mean = |filter: &str| {
        dir.rows("fresh", filter)
            .iter()
            .map(|row| number(row, "mean_ns"))
            .sum::<f64>()
    };
    assert!(
        (mean("") / mean("op=total") - 2.0).abs() < 1e-4,
        "the total is the sum of the phases"
    );

    dir.step("reuse")
        .exits(1)
        .says("stale data: a transfer of 64 KiB differs at byte offset 0");
    dir.expect("reuse", "mode=odp", "ok", "--reuse");
    dir.expect("reuse", "mode=plain", "failed", "stale data");
    dir.expect("reuse", "mode=contiguous", "failed", "stale data");

    dir.step("first")
        .exits(0)
        .prints("Does ODP pay off on touched")
        .prints("Does ODP pay off on untouched");
    for mode in ["plain", "odp", "contiguous"] {
        assert_eq!(
            dir.rows("first", &format!("mode={mode} status=ok")).len(),
            2 * 2 * 5
        );
    }
    dir.expect("first", "mode=odp-implicit", "unsupported", "no implicit");
    let rdma_core: u32 = dir.environment("first")["libibverbs"]
        .split('.')
        .nth(2)
        .unwrap()
        .parse()
        .unwrap();
    let (status, note) = if rdma_core < 59 {
        ("unsupported", "rdma-core 59")
    } else {
        ("ok", "")
    };
    dir.expect("first", "mode=odp-prefetch", status, note);

    dir.step("down").exits(2).says("port 1 of rxe0 is down");
    dir.step("sweep").exits(0);
    dir.mark_quiet("fresh");
    dir.mrbench("compare fresh fresh")
        .exits(0)
        .prints("remap odp unmap");
    dir.mrbench("report first -o first.html").exits(0);
    assert!(
        dir.read("first.html")
            .contains("first-access-cold: time per call")
    );
}

#[test]
fn prefetch_works_with_a_recent_rdma_core() {
    let Some(recent) = guest::recent_rdma_core() else {
        return;
    };
    let dir = Scratch::new();
    guest::run(
        &dir,
        &format!(
            "
        export LD_LIBRARY_PATH={recent}
        mrbench sweep -q --modes odp-prefetch -s 1,1M --rounds 1 -o sweep
        mrbench first-access -q --modes odp-prefetch -s 256K --rounds 1 -n 2 -o first
    "
        ),
    );
    dir.expect("sweep", "", "ok", "finds nothing to fault in");
    assert_eq!(dir.rows("first", "op=prefetch status=ok").len(), 2);
}

#[test]
fn a_device_comes_back_whole_after_it_is_added_again() {
    let dir = Scratch::new();
    guest::run(
        &dir,
        r#"
        step plain mrbench reopen -q --rounds 1 -n 3 -o plain
        # Returns once the measuring process has used the device, and pauses.
        workers() { grep -ls 'internal[-]round' /proc/[0-9]*/cmdline | sed s/cmdline/wchan/; }
        started() { until grep -qs nanosleep /dev/null $(workers); do :; done; }
        step again mrbench reopen -q --modes plain --rounds 1 -n 25 --pause 0.1 --timeout 60 -o again &
        started; rdma link del rxe0; sleep 0.5; rdma link add rxe0 type rxe netdev lab0; wait
        step gone mrbench reopen -q --modes plain --rounds 1 -n 9999 --pause 0.1 --timeout 1 -o gone &
        started; rdma link del rxe0; wait
    "#,
    );
    dir.step("plain").exits(0);
    assert_eq!(dir.rows("plain", "status=ok note=").len(), 3 * 7);
    dir.step("again").exits(0);
    dir.expect(
        "again",
        "samples=25",
        "ok",
        "re-registered, and carried a checked transfer again",
    );
    dir.step("gone").says("rxe0 has gone and not come back");
    dir.expect("gone", "", "failed", "has gone");
}
