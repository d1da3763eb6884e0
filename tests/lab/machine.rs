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
    let mut command = dir.mrbench_command(&format!("lab --cpus 1 {QUICK_GUEST} -q -- sh -c"));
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
fn ctrl_c_reaches_the_command_which_saves_its_run() {
    let dir = Scratch::new();
    let mut command = dir.mrbench_command(&format!(
        "lab --cpus 1 {QUICK_GUEST} -- mrbench -s 1..4K --rounds 10000 -o run"
    ));
    let mut lab = command
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .spawn()
        .unwrap();
    wait_for("a row", || {
        std::fs::read_to_string(dir.path("run/summary.csv"))
            .ok()
            .filter(|text| text.contains(",ok,"))
    });
    signal(lab.id(), Signal::INT);
    assert_eq!(lab.wait().unwrap().code(), Some(130));
    // Only a run that ends in good order records where its pages were.
    let record = dir.environment("run");
    assert_eq!(
        (&*record["complete"], &*record["page_nodes_used"]),
        ("false", "0")
    );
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

/// Of the kernels that the tests use, only 6.1 lets Soft-RoCE pin 4 GiB in one region.
#[test]
fn a_watch_outlives_a_reload_of_the_drivers_and_has_lengths_of_over_32_bits() {
    let dir = Scratch::new();
    dir.build_watched();
    let kernel = std::env::var("MRBENCH_TEST_KERNEL").unwrap_or("6.1".into());
    dir.boot(
        &format!("{QUICK_GUEST} --memory 5G --kernel {kernel}"),
        r#"
        watch reload mrbench trace --all -o run
        ./watched 2 || true
        rdma link del rxe0
        /proc/1/root/bin/busybox rmmod rdma_rxe rdma_ucm ib_uverbs
        for module in ib_uverbs rdma_rxe; do /proc/1/root/bin/busybox insmod /proc/1/root/modules/*-$module.ko; done
        rdma link add rxe0 type rxe netdev lab0
        ./watched 3 || true
        kill $watcher; watched reload

        uname -r | grep -q '^6\.1\.' || exit 0
        ./watched large &
        until [ -e /run/holds ]; do kill -0 $!; sleep 0.1; done
        mrbench trace --all -q --duration 10ms --metrics large.prom
        "#,
    );
    dir.step("reload")
        .exits(0)
        .prints("5 registrations and 5 deregistrations");
    assert!(
        kernel != "6.1"
            || dir
                .read("large.prom")
                .contains("program=\"watched\"} 4294967296\n")
    );
}
