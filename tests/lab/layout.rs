//! The fixed layout of base pages. The emulated clock goes without it, so these checks share one counted boot.

use crate::common::*;

/// For each region that `frames.c` reported, the share of its pages that lie just below the page before.
fn descending(done: &Done) -> Vec<f64> {
    let lines = done.err.lines().filter(|line| line.starts_with("pages "));
    let shares = lines.map(|line| {
        let numbers = line.split(' ').filter_map(|word| word.parse::<f64>().ok());
        let [pages, descending, odd] = numbers.collect::<Vec<_>>()[..] else {
            panic!("{line}")
        };
        assert_eq!(odd, 1.0, "{line}");
        descending / (pages - 1.0)
    });
    shares.collect()
}

#[test]
fn base_pages_descend_on_aged_memory_and_lie_as_they_come_without_huge_pages() {
    let dir = Scratch::new();
    dir.build_library("frames", include_str!("frames.c"));
    dir.build_program("aged", include_str!("../common/aged.c"), "-O1");
    dir.boot(
        &format!("--counted {QUICK_GUEST}"),
        r#"
        sweep="mrbench -q --no-copy -n 1"
        watched="env LD_PRELOAD=$PWD/frames.so"
        $sweep -s 4M --modes plain,contiguous -o fresh
        mkfifo /run/ready; ./aged 64 >/run/ready & read -r _ </run/ready
        step natural $watched REPORT=1 $sweep -s 4M --modes natural -o natural
        step root $watched REPORT=1 $sweep -s 64K,5M --modes plain,odp,shm,file -o root
        step user $watched REPORT=1 UNPRIVILEGED=1 $sweep -s 64K,5M --modes plain -o user
        $sweep -s 4M --modes plain,contiguous -o old
        $sweep -s 1M --modes plain --cold -o cold
        for cost in 0 20; do
            $watched SEGMENT=$cost $sweep -s 4M --modes plain,contiguous -o segment-$cost
        done
        echo never >/sys/kernel/mm/transparent_hugepage/enabled
        $sweep -s 4M --modes plain -o never
    "#,
    );
    // Each case makes two calls.
    for (run, regions) in [("root", 16), ("user", 4)] {
        let shares = descending(&dir.step(run).exits(0));
        assert!(
            shares.len() == regions && shares.iter().all(|&share| share > 0.98),
            "{run}: {shares:?}"
        );
        assert_eq!(dir.environment(run)["layout"], "fixed");
    }
    dir.expect("root", "size_bytes=5242880 segments=1280", "ok", "");
    dir.expect("user", "segments=", "ok", "");
    let shares = descending(&dir.step("natural").exits(0));
    assert!(shares.len() == 2 && shares[0] < 0.6, "{shares:?}");
    let [fresh, old] = ["fresh", "old"].map(|run| dir.median(run, "mode=plain op=reg"));
    assert!((old / fresh - 1.0).abs() < 0.01, "{fresh} {old}");

    let rise = |mode: &str| {
        let count = |run| dir.median(run, &format!("mode={mode} op=reg"));
        count("segment-20") - count("segment-0")
    };
    assert!(rise("plain") > 1024.0 * 20.0 && rise("contiguous") < rise("plain") / 10.0);

    for run in ["natural", "cold", "never"] {
        dir.expect(run, "", "ok", "");
        assert_eq!(dir.environment(run)["layout"], "natural");
    }
    dir.expect("never", "", "ok", "lie as they came");
    dir.mrbench("compare never old")
        .exits(3)
        .prints("measure BASE again");
}
