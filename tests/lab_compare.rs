//! Comparisons of real kernels and devices, in the lab.

mod common;
use common::*;

#[test]
fn two_kernels_in_one_command() {
    let place = Place::new();
    let line = "lab --counted --kernel 6.1 --kernel 6.12 --format json -- mrbench sweep --modes plain -s 4K,16M -o runs";
    let found = place.mrbench(line).exits(1).json();
    let changes = found["changes"].to_string();
    assert!(changes.contains("plain reg, 16 MiB: 3") && changes.contains("plain reg, 4 KiB: 2"), "{changes}");
    assert!(found["new"]["kernel"].as_str().unwrap().starts_with("6.12."));
    place.mrbench("report runs -o runs.html").exits(0);
    assert!(place.read("runs.html").contains("Verdict"));
}

#[test]
fn counted_boots_agree_and_fork_protection_shows() {
    let place = Place::new();
    let sweep = "mrbench -q -s 1,4K,1M,16M";
    place.lab("--counted", &format!("{sweep} -o first; RDMAV_FORK_SAFE=1 {sweep} -o fork"));
    place.lab("--counted", &format!("{sweep} -o second"));
    place.mrbench("compare first second").exits(0);
    place.mrbench("compare first fork").exits(1).prints("RDMAV_FORK_SAFE").prints("plain reg, 1 B to 4 KiB");
}

#[test]
fn two_devices_take_turns() {
    let place = Place::new();
    place.lab(
        "",
        "
        ip link set dummy0 up; rdma link add second type rxe netdev dummy0
        step both mrbench sweep -d rxe0,second -s 4K --rounds 2 -o both
    ",
    );
    place
        .step("both")
        .exits(0)
        .says("rxe0: round 1 of 2\nsecond: round 1 of 2\nrxe0: round 2 of 2\nsecond: round 2");
    place.expect("both/second", "device=second", "ok", "");
    assert_eq!(place.environment("both/second")["device_kind"], "software");
    place.mrbench("compare both/rxe0 both/second --threshold 1000").exits(0).prints("second, kernel");
}

#[test]
fn a_deb_and_a_build_tree_boot() {
    let place = Place::new();
    let release = place.mrbench("lab -q -k 6.12 -- uname -r").exits(0).out;
    // The cache keeps a kernel in the layout of a build tree; this repacks it as a package.
    let script = r#"
        ln -s "${XDG_CACHE_HOME:-$HOME/.cache}/mrbench/kernels/$1" tree
        mkdir -p root/DEBIAN root/boot "root/lib/modules/$1/kernel"
        cp tree/arch/x86/boot/bzImage "root/boot/vmlinuz-$1"; cp tree/.config "root/boot/config-$1"
        cp tree/*.ko "root/lib/modules/$1/kernel"; xz -0 "root/lib/modules/$1/kernel/rdma_rxe.ko"
        printf 'Package: linux-image-test\nVersion: 1\nArchitecture: amd64\nMaintainer: none\nDescription: test\n' >root/DEBIAN/control
        dpkg-deb -Znone --build root test.deb"#;
    Done::of(place.command("sh").args(["-ec", script, "sh", release.trim()])).exits(0);
    let done = place
        .mrbench("lab -k test.deb -k tree -- sh -c 'uname -r; ibv_devices'")
        .exits(0)
        .says("nothing to compare");
    assert_eq!((done.out.matches(&release).count(), done.out.matches("rxe0").count()), (2, 2));
}
