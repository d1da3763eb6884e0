//! The tracer, wherever Soft-RoCE is not needed or cannot do the call.

use crate::common::*;
use crate::host::Host;
use itertools::Itertools;
use rustix::process::{Pid, Signal, kill_process_group};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::process::Stdio;

fn host() -> Host {
    let host = Host::with(&["mlx5_0"]);
    host.build_traced();
    host
}

/// These columns of each call, joined by spaces.
fn calls(host: &Host, run: &str, columns: &[&str]) -> Vec<String> {
    let rows = host.table(&format!("{run}/calls.csv"));
    rows.iter()
        .map(|row| {
            columns
                .iter()
                .map(|&column| &row[column])
                .join(" ")
                .trim()
                .into()
        })
        .collect()
}

#[test]
fn re_registration_and_dma_buf_are_recorded() {
    let host = host();
    let done = host.run("trace -o run -- ./traced rare-calls").exits(0);
    done.says("pinned up to 12")
        .says("Every region was deregistered")
        .says("mlx5_0, kernel");
    assert_eq!(
        calls(&host, "run", &["function", "op", "size_bytes", "access"]),
        [
            "ibv_reg_mr reg 4096 local-write|remote-read",
            "ibv_rereg_mr rereg 12288 local-write|remote-read",
            "ibv_dereg_mr dereg 12288",
            "ibv_reg_dmabuf_mr reg 1048576 local-write|dma-buf",
            "ibv_dereg_mr dereg 1048576",
        ]
    );
    host.run("replay run --modes plain -n 1 --rounds 1 -o again")
        .exits(0)
        .says("left out: 2 calls");
    host.expect("again", "size_bytes=12288", "ok", "");
}

#[test]
fn cuda_is_recorded_as_its_runtime_finds_it() {
    let host = host().with_gpus();
    let done = host.run("trace -o run -- ./traced cuda").exits(0);
    done.says("ALREADY_REGISTERED; the range overlaps")
        .says("Not a NIC's figures");
    assert_eq!(
        calls(
            &host,
            "run",
            &["function", "device", "size_bytes", "status", "access"]
        ),
        [
            "cuMemHostRegister_v2 cuda 1048576 ok portable",
            "cuMemHostRegister_v2 cuda 4096 failed",
            "cuMemHostUnregister cuda 1048576 ok",
            "cuMemHostAlloc cuda 2097152 ok",
            "cuMemFreeHost cuda 2097152 ok",
        ]
    );
}

#[test]
fn the_programs_input_output_and_exit_code_are_its_own() {
    let host = host();
    host.write("in", "text");
    let mut command = host
        .command_for("trace -q -o run -- sh -c 'cat; echo \" $LD_PRELOAD\"; echo own >&2; exit 7'");
    let done = Done::from(
        command
            .stdin(std::fs::File::open(host.path("in")).unwrap())
            .output()
            .unwrap(),
    )
    .exits(7);
    assert!(
        done.out.starts_with("text ") && done.out.contains("overlay.so:") && done.err == "own\n",
        "{done:?}"
    );
    host.run("trace -o absent -- ./typo")
        .exits(127)
        .says("cannot run ./typo");
    assert!(!host.path("absent").exists());
}

#[test]
fn a_sanitized_program_runs() {
    let host = host();
    for sanitizer in ["address", "undefined"] {
        host.build_program(
            sanitizer,
            include_str!("../common/traced.c"),
            &format!("-fsanitize={sanitizer} -ldl"),
        );
        let mut command = host.command_for(&format!(
            "ASAN_OPTIONS=detect_leaks=0 trace -- ./{sanitizer} loop 3 4096"
        ));
        Done::of(command.env_remove("LD_PRELOAD"))
            .exits(0)
            .says("3 registrations");
    }
}

#[test]
fn a_signal_reaches_the_program_once() {
    let host = host();
    let script =
        "trap 'echo got >>log' USR1; trap 'exit 5' TERM; : >log; while :; do sleep 0.02; done";
    let mut command = host.command_for(&format!("trace -q -o run -- sh -c \"{script}\""));
    let child = command
        .process_group(0)
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    let has_got = |count| {
        wait_for("the signal", || {
            std::fs::read_to_string(host.path("log"))
                .ok()
                .filter(|log| log.lines().count() == count)
        })
    };
    has_got(0);
    signal(child.id(), Signal::USR1);
    has_got(1);
    kill_process_group(Pid::from_child(&child), Signal::USR1).unwrap();
    has_got(2);
    std::thread::sleep(std::time::Duration::from_millis(500));
    signal(child.id(), Signal::TERM);
    Done::from(child.wait_with_output().unwrap()).exits(5);
    assert_eq!(host.read("log"), "got\ngot\n");
}

#[test]
fn no_call_is_lost_if_mrbench_is_killed_too() {
    let host = host();
    let mut command =
        host.command_for("trace -o run -- sh -c './traced loop 5000 4096; kill -KILL 0'");
    Done::of(command.process_group(0)).exits(-1);
    host.run("trace run")
        .exits(0)
        .prints("5,000 registrations and 5,000 deregistrations")
        .prints("did not see the program end");
    host.run("trace -q -o run --force -- ./traced loop 1 4096")
        .exits(0);
    assert_eq!(std::fs::read_dir(host.path("run")).unwrap().count(), 4);
}

#[test]
fn the_size_limit_stops_the_recording_and_not_the_program() {
    let host = host();
    let done = host
        .run("trace -o run --max-size 512K --no-stacks -- ./traced loop 9000 4096")
        .exits(0);
    assert!(!done.says("reached --max-size").err.contains("deregistered"));
    assert!((4700..4779).contains(&host.table("run/calls.csv").len()));
    assert_eq!(host.environment("run")["complete"], "false");
    host.run("trace run")
        .prints("reached --max-size")
        .prints("pair (traced)");
    let part = "the trace is incomplete";
    host.run("replay run -d io_uring --modes plain --rounds 1 -n 1 -o again")
        .exits(0)
        .says(part);
    host.expect("again", "", "ok", part);
    assert_eq!(host.environment("again")["replay_complete"], "false");
}

#[test]
fn a_trace_that_saw_nothing_says_why_and_replaces_nothing() {
    let host = host();
    host.run("trace -q -o run -- ./traced loop 3 4096").exits(0);
    host.run("trace -o run -- true")
        .exits(2)
        .says("already holds a run");
    host.run("trace -o run --force -- true")
        .exits(0)
        .says("no registration function was called")
        .says("the earlier run is kept");
    assert_eq!(host.table("run/calls.csv").len(), 6);
    host.build_program("alone", "int main(void) { return 0; }", "-static");
    host.run("trace -o static -- ./alone")
        .exits(0)
        .says("A static or setuid program");
    host.run("replay static").exits(2).says("no such calls");
    host.run("compare run run").exits(2).says("holds a trace");
}

#[test]
fn the_recorder_is_not_unpacked_where_others_can_write() {
    let host = host();
    std::fs::create_dir(host.path("open")).unwrap();
    std::fs::set_permissions(host.path("open"), PermissionsExt::from_mode(0o777)).unwrap();
    let [cache, temporary] = ["open", "own"].map(|name| host.path(name).display().to_string());
    let line =
        format!("XDG_CACHE_HOME={cache} TMPDIR={temporary} trace -q -o run -- printenv LD_PRELOAD");
    assert!(
        !host
            .run(&line)
            .exits(0)
            .prints("/recorder-")
            .out
            .contains("/open/")
    );
}

#[test]
fn ranks_are_read_together_and_the_worst_is_named() {
    let host = host();
    for (rank, slow) in [(0, ""), (1, "MISS=1"), (2, "")] {
        let line = format!("OMPI_COMM_WORLD_RANK={rank} {slow} trace -o job -- ./traced hold 100");
        assert_eq!(host.run(&line).exits(0).err.is_empty(), rank > 0);
    }
    let done = host
        .run("trace job")
        .exits(0)
        .prints("worst of 3 processes")
        .prints("never deregistered 100 regions");
    assert!(done.out.starts_with("traced (rank 1, pid"), "{done:?}");
    let events = host.run("trace job --format perfetto").exits(0).json();
    let slices = events["traceEvents"]
        .as_array()
        .unwrap()
        .iter()
        .filter(|event| event["ph"] == "X");
    assert_eq!(
        slices
            .map(|event| event["pid"].as_u64())
            .counts()
            .into_values()
            .collect_vec(),
        [100; 3]
    );
    host.run("report job -o job.html").exits(0);
    assert!(
        ["pinned memory", "class=\"flame\"", "<title>main "]
            .iter()
            .all(|part| host.read("job.html").contains(part))
    );
}

#[test]
fn a_replay_that_does_not_fit_says_what_it_changed() {
    let host = host();
    host.run("trace -q -o large -- ./traced loop 2 16777216")
        .exits(0);
    host.run("replay large --fit 5M --modes plain -n 1 --rounds 1 -o scaled")
        .exits(0)
        .says("divided by 4");
    host.expect("scaled", "size_bytes=4194304", "ok", "divided by 4");
    host.run("trace -q -o many -- ./traced hold 100").exits(0);
    host.run("replay many --fit 200K --modes plain -n 1 --rounds 1 -o cut")
        .exits(0)
        .says("the last 50 calls are left out");
    host.run("replay many -s 4K")
        .exits(2)
        .says("the trace decides");
}

#[test]
fn gpu_memory_is_not_taken_for_the_hosts() {
    let host = host();
    host.build_cases();
    host.run("trace -o run -- ./cases gpu")
        .exits(0)
        .says("pinned up to 1 MiB of host memory. It also registered up to 8 MiB of GPU");
    assert_eq!(calls(&host, "run", &["memory"]), ["gpu", "host"]);
    host.run("replay run --modes plain -n 1 --rounds 1 -o again")
        .exits(0)
        .says("left out: 1 call on GPU memory");
    host.expect("again", "size_bytes=1048576", "ok", "GPU memory");
}

#[test]
fn a_devx_region_on_a_dma_buf_pins_no_host_memory() {
    let host = host();
    host.build_library(
        "mlx5",
        "void *mlx5dv_devx_umem_reg_ex(void *context, void *request) { return request; }",
    );
    let source = r#"
        #include <infiniband/mlx5dv.h>
        int main(void) {
            int count;
            struct mlx5dv_devx_umem_in request = {.size = 1 << 20, .comp_mask = MLX5DV_UMEM_MASK_DMABUF, .dmabuf_fd = 5};
            return !mlx5dv_devx_umem_reg_ex(ibv_open_device(*ibv_get_device_list(&count)), &request);
        }
    "#;
    host.build_program("devx", source, "./mlx5.so -libverbs");
    host.run("trace -o run -- ./devx")
        .exits(0)
        .says("pinned up to 0 B of host memory");
    assert_eq!(calls(&host, "run", &["memory"]), ["dma-buf"]);
}

#[test]
#[cfg(target_arch = "x86_64")]
fn a_python_function_is_named_through_its_trampoline() {
    let host = host();
    host.build_cases();
    let done = host.run("trace -o run -- ./cases python").exits(0);
    std::fs::remove_file(done.out.trim()).unwrap();
    done.says("Cache.fill > inside_python");
    let frames = host.read("run/stacks.csv");
    assert!(
        frames.contains("main,cases") && frames.contains("Cache.fill,cache.py"),
        "{frames}"
    );
}

#[test]
fn a_job_on_slingshot_is_told_what_cannot_be_seen() {
    let done = host().run("FI_PROVIDER=cxi trace -- true").exits(0);
    assert!(
        !done
            .says("mrbench cannot see its registrations (cxil_map)")
            .err
            .contains("TCP")
    );
}
