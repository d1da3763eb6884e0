//! Counting by call stack. The kernel developer's walk-through sets two kernels against each other.

use crate::common::*;

#[test]
fn counts_add_up_in_every_mode_and_name_faults_and_fork_protection() {
    let dir = Scratch::new();
    dir.build_interposer();
    let mut command = dir.mrbench_command(
        "explain --kernel 6.18 --modes plain,odp,shm -s 4K,4M --cold -o why --format json",
    );
    command.env("LD_PRELOAD", dir.path("interpose.so"));
    command.envs([("OLD_KERNEL", "1"), ("RDMAV_FORK_SAFE", "1")]);
    let found = Done::of(&mut command).exits(0).json();
    let cells = found["runs"][0]["cells"].as_array().unwrap();
    assert_eq!(cells.len(), 12);
    for cell in cells {
        let ns = |it: &serde_json::Value| it.as_f64().unwrap();
        let share = |name: &str| {
            let stage = cell["stages"]
                .as_array()
                .unwrap()
                .iter()
                .find(|it| it["stage"] == name);
            stage.map_or(0.0, |it| ns(&it["ns"]) / ns(&cell["total_ns"]))
        };
        assert!(
            (ns(&cell["total_ns"]) / ns(&cell["measured_ns"]) - 1.0).abs() < 0.005,
            "{cell}"
        );
        assert!(share("other") < 0.03, "{cell}");
        let is_pinned = cell["mode"] != "odp";
        assert_eq!(share("madvise") > 0.0, is_pinned, "{cell}");
        if is_pinned && cell["op"] == "reg" && cell["size_bytes"] == 4 << 20 {
            // It is long enough for a timer tick, which must not keep what follows it.
            assert!((1e-9..0.05).contains(&share("interrupts")), "{cell}");
            assert_eq!(largest_stage(cell), "page faults");
        }
    }
    dir.mrbench("explain why --format mail")
        .prints("RDMAV_FORK_SAFE=1 mrbench explain")
        .prints("gcc-")
        .prints("QEMU: ");
    let run = std::fs::read_dir(dir.path("why"))
        .unwrap()
        .map(|it| it.unwrap().path())
        .find(|it| it.is_dir());
    let record = dir.environment(run.as_ref().map_or("why", |it| it.to_str().unwrap()));
    assert!(record["kernel_config"].contains("INFINIBAND_ON_DEMAND_PAGING"));
}

#[test]
fn a_qemu_without_plugins_is_named_as_the_cause() {
    let dir = Scratch::new();
    dir.write(
        "qemu-system-x86_64",
        "#!/bin/sh\necho 'qemu: -plugin: invalid option' >&2; exit 1\n",
    );
    Done::of(dir.command("chmod").args(["+x", "qemu-system-x86_64"])).exits(0);
    let path = format!(
        "{}:{}",
        dir.path("").display(),
        std::env::var("PATH").unwrap()
    );
    Done::of(
        dir.mrbench_command("explain --kernel 6.12")
            .env("PATH", path),
    )
    .exits(2)
    .says("invalid option")
    .says("--enable-plugins");
}
