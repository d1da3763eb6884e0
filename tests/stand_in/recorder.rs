//! The recorder, in cases that need many calls, a call that hangs, or many builds of a program.

use crate::common::*;
use crate::host::Host;
use itertools::Itertools;
use rustix::process::Signal;
use std::os::unix::process::ExitStatusExt;
use std::process::Stdio;

const SOURCE: &str = include_str!("../common/awkward.c");

fn host() -> Host {
    let host = Host::with(&["mlx5_0"]);
    host.build_awkward();
    host
}

#[test]
fn thousands_of_processes_take_little_room() {
    let host = host();
    host.run("trace --max-size 4M -o run -- ./awkward forks 4200")
        .exits(0)
        .says("worst of 4201 processes");
    assert_eq!(host.environment("run")["complete"], "true");
}

#[test]
fn the_file_grows_with_the_calls_even_if_mrbench_is_stopped() {
    let host = host();
    let script = "tar cf - run | wc -c; kill -STOP $PPID; ./awkward pairs 40000; kill -CONT $PPID";
    let done = host
        .run(&format!("trace -o run -- sh -c '{script}'"))
        .exits(0);
    let done = done.says("40,000 registrations and 40,000 deregistrations");
    assert!(
        done.out.trim().parse::<u64>().unwrap() < 2 << 20,
        "{done:?}"
    );
}

#[test]
fn calls_that_cannot_be_stored_are_counted_and_never_become_a_leak() {
    let host = host();
    for (case, cause) in [("no-descriptor", "EMFILE"), ("little-memory", "ulimit -v")] {
        let script = format!(
            "kill -STOP $PPID; ./awkward {case} 10000; kill -CONT $PPID; ./awkward pairs 7"
        );
        let done = host
            .run(&format!("trace -o {case} -- sh -c '{script}'"))
            .exits(0);
        let lost: usize = host.environment(case)["trace_lost_calls"].parse().unwrap();
        let calls = host.table(&format!("{case}/calls.csv"));
        let by_process = calls.iter().map(|call| &call["pid"]).dedup_with_count();
        let [(first, _), (14, _)] = by_process.collect_vec()[..] else {
            panic!("{done:?}");
        };
        assert!(
            lost > 0 && (20_000..=20_002).contains(&(first + lost)),
            "{done:?}"
        );
        assert!(
            !done.err.contains("deregistered") && !done.err.contains("disk"),
            "{done:?}"
        );
        // With no descriptor, the process cannot say why.
        assert!(done.says("could not be recorded").err.contains(cause) || case == "no-descriptor");
    }
}

#[test]
fn stacks_are_those_that_glibc_finds() {
    let host = host();
    for flags in [
        "-O0",
        "-O2",
        "-O2 -no-pie -Wl,-z,now",
        "-Os -fno-plt -fexceptions",
    ] {
        host.build_program(
            "awkward",
            SOURCE,
            &format!("{flags} -libverbs -ldl -lpthread"),
        );
        let done = host
            .run("trace -q --force -o run -- ./awkward frames")
            .exits(0);
        let frames = host
            .table("run/stacks.csv")
            .into_iter()
            .filter(|frame| frame["stack"] == "0");
        let names = frames.map(|frame| frame["function"].clone()).collect_vec();
        // The call is made one frame further in.
        assert_eq!(
            done.out,
            format!("{} frames\n", names.len() - 1),
            "{flags}: {names:?}"
        );
        assert!(
            names
                .join(";")
                .contains("main;large;realigned;through_a_signal"),
            "{names:?}"
        );
    }
}

#[test]
fn a_library_is_traced_each_time_that_it_is_loaded() {
    let host = host();
    host.run("trace -- ./awkward reload 20")
        .exits(0)
        .says("20 registrations");
    // A program that is built for gprof has its own hook for each library's start.
    host.build_program("awkward", SOURCE, "-pg -libverbs -ldl -lpthread");
    host.run("trace -- ./awkward reload 2")
        .exits(0)
        .says("2 registrations");
}

#[test]
fn ucx_can_patch_a_traced_function() {
    let host = Host::with(&[]).with_gpus();
    let source = r#"
        #include <dlfcn.h>
        int ucm_bistro_patch(void *, void *, const char *, void *, void *);
        static int (*original)(void *), calls;
        static int hook(void *start) { return calls++, original(start); }
        int main(void) {
            int (*release)(void *) = dlsym(dlopen("libcuda.so.1", RTLD_NOW), "cuMemFreeHost");
            return ucm_bistro_patch(release, hook, "cuMemFreeHost", &original, 0) || (release(0), calls != 1);
        }
    "#;
    host.build_program(
        "patches",
        source,
        "-l:libucm.so.0 -Wl,--no-as-needed -l:libucs.so.0 -ldl",
    );
    host.run("trace -- ./patches")
        .exits(0)
        .says("1 deregistration");
}

#[test]
fn a_call_that_a_signal_cuts_short_is_named() {
    let host = host();
    let mut command = host.command_for("HANG=inside trace -o run -- ./awkward on-demand");
    let child = command.stderr(Stdio::piped()).spawn().unwrap();
    wait_for("the call", || host.path("inside").exists().then_some(()));
    signal(child.id(), Signal::ALARM);
    let output = child.wait_with_output().unwrap();
    assert_eq!(output.status.signal(), Some(libc::SIGALRM));
    let stored = host.run("trace run").exits(0).out;
    for text in [Done::from(output).err, stored] {
        assert!(
            text.contains("ended by SIGALRM") && !text.contains("TCP"),
            "{text}"
        );
        assert!(
            text.contains("ibv_reg_mr of 4 KiB on mlx5_0, from main (awkward)"),
            "{text}"
        );
    }
    assert!(host.table("run/calls.csv").is_empty());
}

#[test]
fn a_file_that_is_cut_or_holds_a_spreadsheets_error_is_refused() {
    let host = host();
    host.run("trace -q -o run -- ./awkward pairs 3").exits(0);
    for name in ["run/calls.csv", "run/stacks.csv", "run/processes.csv"] {
        let whole = host.read(name);
        let (cut, last) = whole.trim_end().rsplit_once('\n').unwrap();
        host.write(name, format!("{cut}\n"));
        host.run("trace run")
            .exits(2)
            .says(name)
            .says("but mrbench wrote");
        host.write(name, "");
        host.run("trace run").exits(2).says("is empty");
        host.write(name, format!("{cut}\n# a remark, 1 of 2\n{last}\n"));
        host.run("trace run").exits(0);
    }
    std::fs::remove_file(host.path("run/environment.csv")).unwrap();
    let whole = host.read("run/calls.csv");
    let rest = whole.lines().last().unwrap().split_once(',').unwrap().1;
    for error in ["#DIV/0!", "#N/A", "#WERT!", "####"] {
        host.write("run/calls.csv", format!("{whole}{error},{rest}\n"));
        host.run("trace run").exits(2).says("start_ns");
    }
}

#[test]
fn force_never_replaces_a_file_that_the_program_wrote() {
    let host = host();
    let writes = "sh -c 'echo mine >run/calls.csv; ./awkward pairs'";
    host.run("trace -q -o run -- ./awkward pairs").exits(0);
    host.run(&format!("trace -q --force -o run -- {writes}"))
        .exits(0)
        .says("the program has written");
    host.run("trace -q --force -o run -- ./awkward pairs")
        .exits(2)
        .says("run/calls.csv is in the way");
    assert_eq!(host.read("run/calls.csv"), "mine\n");
    host.run("trace run").exits(0).prints("1 registration");
}
