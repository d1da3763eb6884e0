//! Other kernels than the usual one, and the ways to name them.

use crate::common::*;

#[test]
fn a_deb_and_a_build_tree_boot() {
    let dir = Scratch::new();
    // This fetches the kernel and names it, and is given no time to boot.
    let said = dir
        .mrbench("lab -k 6.12 --boot-timeout 1ms -- true")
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
    // The cache keeps a kernel in the layout of a build tree; this repacks it as a package.
    let script = r#"
        ln -s "${XDG_CACHE_HOME:-$HOME/.cache}/mrbench/kernels/$1" tree
        mkdir -p root/DEBIAN root/boot "root/lib/modules/$1/kernel"
        cp tree/arch/x86/boot/bzImage "root/boot/vmlinuz-$1"; cp tree/.config "root/boot/config-$1"
        cp tree/*.ko "root/lib/modules/$1/kernel"; xz -0 "root/lib/modules/$1/kernel/rdma_rxe.ko"
        printf 'Package: linux-image-test\nVersion: 1\nArchitecture: amd64\nMaintainer: none\nDescription: test\n' >root/DEBIAN/control
        dpkg-deb -Znone --build root test.deb"#;
    Done::of(dir.command("sh").args(["-ec", script, "sh", &release])).exits(0);
    let done = dir
        .mrbench("lab --cpus 1 -k test.deb -k tree -- sh -c 'uname -r; ibv_devices'")
        .exits(0)
        .says("nothing to compare");
    assert_eq!(
        (
            done.out.matches(&release).count(),
            done.out.matches("rxe0").count()
        ),
        (2, 2)
    );
}

#[test]
fn an_older_kernel_lacks_odp_and_long_messages() {
    let dir = Scratch::new();
    // On this kernel Soft-RoCE's largest message is 8 MiB.
    let script = "
        mrbench sweep -s 4K -o run
        step split mrbench remap -q --modes plain -s 9000001 --rounds 1 -n 1 -o split
        step whole mrbench pingpong --loopback -s 9000001 -n 2 --out whole
    ";
    dir.boot("--cpus 1 --kernel 6.1", script);
    assert!(dir.environment("run")["kernel"].starts_with("6.1."));
    dir.expect("run", "mode=odp", "unsupported", "no on-demand paging");
    dir.expect("run", "mode=plain", "ok", "");
    dir.step("split").exits(0);
    dir.step("whole").exits(2).prints("largest is 8 MiB");
}
