//! Another kernel than the usual one, and the ways to name it.

use crate::common::*;

#[test]
fn an_older_kernel_boots_from_ubuntus_packages_and_its_crash_is_reported() {
    let dir = Scratch::new();
    // This fetches the kernel and names it, and is given no time to boot.
    let said = dir
        .mrbench("lab -k 6.1 --boot-timeout 1ms -- true")
        .exits(125)
        .err;
    let release = said
        .split("booting ")
        .nth(1)
        .unwrap()
        .split(' ')
        .next()
        .unwrap()
        .to_owned();
    let script = r#"exec "$0" ubuntu "${XDG_CACHE_HOME:-$HOME/.cache}/mrbench/kernels/$1""#;
    let packer = format!("{ROOT}/tests/common/repositories.sh");
    Done::of(dir.command("sh").args(["-c", script, &packer, &release])).exits(0);
    let package = format!(
        "repository/linux-image-{}_1_amd64.deb",
        release.replace("amd64", "generic")
    );

    // On this kernel Soft-RoCE has no ODP, and its largest message is 8 MiB.
    let script = "
        mrbench sweep -s 4K --rounds 1 --modes plain,odp,thp-64k -o run
        step split mrbench remap -q --modes plain -s 9000001 --rounds 1 -n 1 -o split
        step whole mrbench pingpong --loopback -s 9000001 -n 2 --out whole
        mrbench held -q -d io_uring --modes plain --held 3 --rounds 1 -n 2 -o late
        nobody mrbench ceiling -q -d io_uring --modes plain -s 32M -o ceiling
        sync; echo c >/proc/sysrq-trigger
    ";
    let mut lab = dir.mrbench_command(&format!(
        "lab --cpus 1 {QUICK_GUEST} --kernel {package} -- sh -ec"
    ));
    Done::of(lab.arg(format!("{GUEST_PRELUDE}\n{script}")))
        .exits(125)
        .says("Kernel Offset");
    assert_eq!(dir.environment("run")["kernel"], release);
    dir.expect("run", "mode=odp", "unsupported", "no on-demand paging");
    dir.expect("run", "mode=thp-64k", "unsupported", "Linux 6.8");
    dir.expect("run", "mode=plain", "ok", "");
    dir.expect("late", "op=reg", "ok", "only queues the unpinning");
    assert!(!dir.read("late/summary.csv").contains(",dereg,"));
    // Memlock is 8 MiB. Pins that were still queued would halve what is reached.
    assert!(number(&dir.rows("ceiling", "op=single")[0], "size_bytes") > 7e6);
    dir.step("split").exits(0);
    dir.step("whole").exits(2).prints("largest is 8 MiB");
}

#[test]
fn mid_size_pages_are_proven_whichever_larger_sizes_are_on() {
    let script = r#"
        sizes=/sys/kernel/mm/transparent_hugepage
        quick="mrbench sweep -q -s 1,4M --rounds 1 -n 1 --no-copy --modes thp-64k"
        step off $quick -o off
        echo madvise >$sizes/hugepages-64kB/enabled; echo always >$sizes/hugepages-256kB/enabled
        nobody $quick -o on
        cat $sizes/hugepages-64kB/stats/anon_fault_alloc >folios
    "#;
    for kernel in ["6.12", "6.18"] {
        let dir = Scratch::new();
        dir.boot(
            &format!("--cpus 1 --memory 512M {QUICK_GUEST} --kernel {kernel}"),
            script,
        );
        dir.step("off").prints("hugepages-64kB/enabled");
        assert!(
            dir.rows("on", "")
                .iter()
                .all(|row| row["huge_percent"] == "100")
        );
        assert_eq!(dir.read("folios"), "65\n");
        assert!(dir.environment("on")["thp_sizes"].contains("64KiB=madvise"));
    }
}
