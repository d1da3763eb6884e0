//! The lab itself.

use crate::common::*;
use rustix::process::Signal;
use std::process::Stdio;

#[test]
fn the_command_gets_its_folder_words_and_variables_and_gives_its_code() {
    let dir = Scratch::new();
    let folder = dir.path("a, 'b' $c");
    std::fs::create_dir(&folder).unwrap();
    let script = r#"printf '%s|%s' "$1" "$WORD"; echo oops >/dev/stderr; echo kept >file
        ! touch /usr/mrbench-test && ls /sys/class/net >links; sleep 1000 & exit 7"#;
    let mut command = dir.mrbench_command("lab --cpus 1 -q -- sh -c");
    command
        .args([script, "sh", "it's $(x) \"y\"\n"])
        .env("WORD", "`z` '")
        .current_dir(&folder);
    let done = Done::of(&mut command)
        .exits(7)
        .says("oops")
        .says("Read-only");
    assert_eq!(done.out, "it's $(x) \"y\"\n|`z` '");
    assert_eq!(
        std::fs::read_to_string(folder.join("file")).unwrap(),
        "kept\n"
    );
    assert_eq!(
        std::fs::read_to_string(folder.join("links")).unwrap(),
        "dummy0\nlab0\nlo\n"
    );
}

#[test]
fn qemu_never_outlives_the_lab() {
    for (sent, code) in [(Signal::INT, Some(130)), (Signal::KILL, None)] {
        let dir = Scratch::new();
        let mut command =
            dir.mrbench_command("lab --cpus 1 -- mrbench -s 1..4K --rounds 10000 -o run");
        let mut lab = command
            .env("TMPDIR", dir.path(""))
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()
            .unwrap();
        wait_for("a row", || {
            std::fs::read_to_string(dir.path("run/summary.csv"))
                .ok()
                .filter(|text| text.contains(",ok,"))
        });
        let qemu = child_of(lab.id()).unwrap();
        signal(lab.id(), sent);
        assert_eq!(lab.wait().unwrap().code(), code);
        wait_for("QEMU to end", || {
            running_parent(qemu).is_none().then_some(())
        });
        assert_eq!(dir.environment("run")["complete"], "false");
    }
}

#[test]
fn timeouts_and_a_dying_guest_are_reported() {
    let dir = Scratch::new();
    dir.mrbench("lab --cpus 1 --timeout 1 -- sleep 1000")
        .exits(124)
        .says("--timeout");
    dir.mrbench("lab --boot-timeout 10ms -- true")
        .exits(125)
        .says("did not come up");
    dir.mrbench("lab --cpus 1 -- sh -c 'echo c >/proc/sysrq-trigger'")
        .exits(125)
        .says("Kernel Offset");
}

#[test]
fn a_kernel_that_cannot_serve_is_refused_with_the_reason() {
    let dir = Scratch::new();
    dir.mrbench("lab --kernel 2.4 -- true")
        .exits(2)
        .says("choose from: 6.1,");
    dir.mrbench("lab --memory 60T -- true")
        .exits(125)
        .says("trying again")
        .says("before the command began");
    dir.mrbench("lab --kernel nowhere -- true")
        .exits(2)
        .says("a build tree");
    dir.mrbench("lab --kernel . -- true")
        .exits(2)
        .says("not a built kernel tree");
    dir.write("include/config/kernel.release", "9.9");
    dir.write(".config", "CONFIG_INET=y\n# CONFIG_RDMA_RXE is not set\n");
    let refused = dir
        .mrbench("lab --kernel . -- true")
        .exits(2)
        .says("CONFIG_RDMA_RXE")
        .says("scripts/config -e");
    assert!(!refused.err.contains("CONFIG_INET"));
}

#[test]
fn the_lab_is_a_cargo_runner() {
    let dir = Scratch::new();
    let mut command = dir.cargo_bench("run", "");
    command.env(
        "CARGO_TARGET_X86_64_UNKNOWN_LINUX_GNU_RUNNER",
        format!("{MRBENCH} lab --cpus 1 --"),
    );
    Done::of(
        command
            .env("MRBENCH_SIZES", "1,1M")
            .env("MRBENCH_OFFSET", "7"),
    )
    .exits(0)
    .prints("dereg/odp/1MiB");
    assert_eq!(
        dir.rows("run", "device=rxe0 clock=emulated offset=7 status=ok")
            .len(),
        12
    );
}

#[test]
fn the_ceiling_stops_before_a_small_machine_runs_out() {
    let dir = Scratch::new();
    let script = "mrbench ceiling -q --modes plain -o guard; grep oom_kill /proc/vmstat >kills";
    dir.boot("--cpus 1 --memory 512M", script);
    dir.expect("guard", "", "ok", "memory guard");
    assert_eq!(dir.read("kills"), "oom_kill 0\n");
}
