//! What the lab does around a boot, with a shell script in the place of QEMU.

use crate::common::*;
use rustix::process::Signal;
use std::os::unix::fs::PermissionsExt;
use std::process::{Command, Stdio};

const OPTIONS: &str = "X86_64 BLK_DEV_INITRD BINFMT_ELF BINFMT_SCRIPT DEVTMPFS TMPFS PROC_FS \
    PROC_PAGE_MONITOR SYSFS SERIAL_8250_CONSOLE ADVISE_SYSCALLS INET UNIX VIRTIO_PCI NET_9P \
    NET_9P_VIRTIO 9P_FS DUMMY INFINIBAND INFINIBAND_USER_ACCESS RDMA_RXE";

fn with_guest(guest: &str) -> Scratch {
    let dir = Scratch::new();
    add_guest(&dir, guest);
    dir
}

/// Adds the build tree `tree`, and `guest` as QEMU in `bin`. That runs in the lab's own folder, and finds this one in `$DIR`.
pub fn add_guest(dir: &Scratch, guest: &str) {
    let config = OPTIONS
        .split(' ')
        .map(|option| format!("CONFIG_{option}=y\n"));
    dir.write("tree/.config", config.collect::<String>());
    dir.write("tree/include/config/kernel.release", "9.9");
    dir.write("tree/arch/x86/boot/bzImage", "");
    dir.write(
        "bin/qemu-system-x86_64",
        format!("#!/bin/sh\n[ \"$1\" != --version ] || exit\n{guest}\n"),
    );
    std::fs::set_permissions(
        dir.path("bin/qemu-system-x86_64"),
        PermissionsExt::from_mode(0o755),
    )
    .unwrap();
    std::fs::create_dir(dir.path("tmp")).unwrap();
}

fn lab(dir: &Scratch, flags: &str) -> Command {
    in_place_of_qemu(dir, &format!("lab {flags} -- true"))
}

fn in_place_of_qemu(dir: &Scratch, line: &str) -> Command {
    let mut command = dir.mrbench_command(line);
    let path = format!(
        "{}:{}",
        dir.path("bin").display(),
        std::env::var("PATH").unwrap()
    );
    command
        .env("PATH", path)
        .env("TMPDIR", dir.path("tmp"))
        .env("DIR", dir.path(""));
    command
}

#[test]
fn neither_qemu_nor_a_file_outlives_the_lab() {
    for (sent, code) in [(Signal::INT, Some(130)), (Signal::KILL, None)] {
        let dir = with_guest(r#"echo $$ >"$DIR/pid"; exec sleep 1000"#);
        let mut lab = lab(&dir, "-k tree").stderr(Stdio::null()).spawn().unwrap();
        let qemu = wait_for("QEMU", || {
            std::fs::read_to_string(dir.path("pid"))
                .ok()?
                .trim()
                .parse()
                .ok()
        });
        let files = || std::fs::read_dir(dir.path("tmp")).unwrap().count();
        assert_eq!(files(), 1);
        signal(lab.id(), sent);
        assert_eq!(lab.wait().unwrap().code(), code);
        wait_for("both to go", || {
            (running_parent(qemu).is_none() && files() == 0).then_some(())
        });
    }
}

#[test]
fn timeouts_and_a_guest_that_dies_while_booting_are_reported() {
    let run = |guest, flags| Done::of(&mut lab(&with_guest(guest), flags));
    run(
        ": >started; read -r stop; echo 143 >exit",
        "-k tree --timeout 0.1",
    )
    .exits(124)
    .says("--timeout");
    run("exec sleep 1000", "-k tree --boot-timeout 0.1")
        .exits(125)
        .says("did not come up");
    run("echo last words", "-k tree")
        .exits(125)
        .says("trying again")
        .says("before the command began")
        .says("| last words");
}

#[test]
fn a_regression_in_counts_is_confirmed_by_another_boot_and_an_accident_is_outvoted() {
    // The nth boot reports the run in the folder n.
    let guest = r#": >started; echo >>"$DIR/boots"; printf '%s\0' "$DIR/$(wc -l <"$DIR/boots")" >runs; echo 0 >exit"#;
    for (slower, code, boots) in [(&[][..], 0, 2), (&[2, 4], 1, 4), (&[2], 0, 6)] {
        let dir = with_guest(guest);
        for boot in 1..=6 {
            let factor = if slower.contains(&boot) {
                |_| 1.3
            } else {
                |_| 1.0
            };
            Synthetic {
                clock: "counted",
                noise: 0.0,
                factor,
                ..Synthetic::default()
            }
            .write(&dir, &boot.to_string());
        }
        Done::of(&mut lab(&dir, "--counted -k tree -k tree")).exits(code);
        assert_eq!(dir.read("boots").len(), boots);
    }
}

#[test]
fn a_command_that_makes_no_run_is_not_compared() {
    let dir = with_guest(": >started; echo 0 >exit");
    Done::of(&mut lab(&dir, "-k tree -k tree"))
        .exits(0)
        .says("nothing to compare");
    Done::of(&mut lab(&dir, "-k tree -k tree --bisect")).exits(125);
}

#[test]
fn a_kernel_that_cannot_serve_is_refused_with_the_reason() {
    let dir = with_guest("");
    let refused = |flags| Done::of(&mut lab(&dir, flags)).exits(2);
    refused("--append init=/bin/sh").says("leave it out");
    refused("--kernel nowhere").says("a build tree");
    refused("--kernel .").says("not a built kernel tree");
    dir.edit(
        "tree/.config",
        "CONFIG_RDMA_RXE=y",
        "# CONFIG_RDMA_RXE is not set",
    );
    let said = refused("--kernel tree")
        .says("CONFIG_RDMA_RXE")
        .says("scripts/config -e")
        .err;
    assert!(!said.contains("CONFIG_INET"));
}

#[test]
fn a_kernel_without_odp_never_becomes_the_default() {
    let dir = with_guest("");
    for (program, script) in [
        (
            "apt-get",
            "echo 'E: trixie-backports: NO_PUBKEY' >&2; exit 100",
        ),
        ("apt-cache", "echo linux-image-6.1.0-9-amd64"),
    ] {
        dir.write(&format!("bin/{program}"), format!("#!/bin/sh\n{script}\n"));
        std::fs::set_permissions(
            dir.path(&format!("bin/{program}")),
            PermissionsExt::from_mode(0o755),
        )
        .unwrap();
    }
    let mut unknown = lab(&dir, "--kernel 2.4 --mirror file:/nowhere");
    Done::of(unknown.env("XDG_CACHE_HOME", dir.path("cache")))
        .exits(2)
        .says("choose from: 6.1");
    Done::of(lab(&dir, "--mirror file:/nowhere").env("XDG_CACHE_HOME", dir.path("cache")))
        .exits(2)
        .says("no kernel with on-demand paging")
        .says("trixie-backports")
        .says("debian-archive-keyring is older");
}

#[test]
fn the_plugin_has_the_version_that_qemu_wants() {
    // Like QEMU, this reads the plugin's version. If that is right, it fails only when it boots.
    let guest = r#"case "$*" in *check=on*) exec "$DIR/check" "$WANTED";; esac; echo booted"#;
    let dir = with_guest(guest);
    dir.edit(
        "tree/.config",
        "CONFIG_INET=y",
        "CONFIG_INET=y\nCONFIG_KALLSYMS=y",
    );
    let check = r#"
        #include <dlfcn.h>
        #include <stdio.h>
        #include <stdlib.h>
        int main(int count, char **words) {
            fputs("plugin API version\n", stderr);
            return *(int *)dlsym(dlopen("./plugin.so", RTLD_LAZY), "qemu_plugin_version") != atoi(words[1]);
        }"#;
    dir.build_program("check", check, "-ldl");
    for (wanted, words) in [
        ("1", "| booted"),
        ("7", "| booted"),
        ("8", "newer than this mrbench knows"),
    ] {
        Done::of(in_place_of_qemu(&dir, "explain -k tree -s 4K").env("WANTED", wanted)).says(words);
    }
}
