//! Shared and file-backed memory, and the states of a buffer.

use crate::common::*;

const HERE: &str = "-d io_uring -q --rounds 1 -n 2 --force -o run";

#[test]
fn every_workload_takes_shared_memory_in_each_state() {
    let dir = Scratch::new();
    for command in [
        "sweep -s 1,1M",
        "threads -s 1M --threads 2",
        "held --held 5",
        "churn",
        "reopen",
    ] {
        for (state, flag) in [
            ("touched", ""),
            ("cold", "--cold"),
            ("attached", "--state attached"),
        ] {
            dir.mrbench(&format!(
                "{command} {HERE} --modes shm,file --state {state}"
            ))
            .exits(0);
            dir.expect("run", "", "ok", flag);
        }
    }
    for command in ["remap -s 64K -n 2", "ceiling -s 2M"] {
        let command =
            format!("{command} -d io_uring -q --rounds 1 --force -o run --modes shm,file");
        dir.mrbench(&command).exits(0);
        dir.expect("run", "mode=file", "ok", "");
        dir.mrbench(&format!("{command} --state cold"))
            .exits(2)
            .says("takes no --state");
    }
}

#[test]
fn states_and_folders_that_cannot_be_had_are_refused_by_name() {
    let dir = Scratch::new();
    let sweep = |flags: &str| dir.mrbench(&format!("{HERE} -s 4K {flags}"));
    sweep("--state attached").exits(0);
    dir.expect("run", "mode=shm", "ok", "--state attached");
    sweep("--state attached --modes plain")
        .exits(2)
        .prints("not shared");
    sweep("--cold --state attached")
        .exits(2)
        .says("cannot be used with");
    sweep("--path /dev/shm").exits(2).says("add --modes file");
    sweep("--gpu 1").exits(2).says("add --modes gpu");
    sweep("--modes file --path nowhere")
        .exits(2)
        .says("cannot make a file in nowhere");
    sweep("--modes gpu,gpu+dmabuf")
        .exits(2)
        .prints("io_uring cannot register");

    let limited = format!("ulimit -f 1024; exec \"$0\" {HERE} -s 4M --modes shm");
    Done::of(dir.command("sh").args(["-c", &limited, MRBENCH]))
        .exits(2)
        .says("ulimit -f");
}

#[test]
fn cargo_bench_takes_a_state_and_a_folder() {
    let dir = Scratch::new();
    let variables = [
        ("DEVICE", "io_uring"),
        ("MODES", "file"),
        ("SIZES", "64K"),
        ("STATE", "attached"),
        ("PATH", "/dev/shm"),
    ];
    let variables = variables.map(|(name, value)| (format!("MRBENCH_{name}"), value));
    Done::of(dir.cargo_bench("run", "").envs(variables)).exits(0);
    dir.expect(
        "run",
        "",
        "ok",
        "--state attached; --path /dev/shm; on tmpfs",
    );
}
