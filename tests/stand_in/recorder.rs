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

#[test]
fn a_seccomp_filter_loses_no_call_unseen_and_is_named_if_it_kills() {
    let host = host();
    host.run("trace -o a -- ./awkward no-getcpu 100")
        .exits(0)
        .says("100 registrations and 100 deregistrations");
    host.run("trace -o b -- ./awkward no-sigprocmask 100")
        .exits(0)
        .says("200 calls could not be recorded");
    assert_eq!(
        ["a", "b"].map(|run| host.environment(run)["complete"].clone()),
        ["true", "false"]
    );
    let output = host
        .command_for("trace -q -o c -- ./awkward no-getrusage")
        .output()
        .unwrap();
    assert_eq!(output.status.signal(), Some(libc::SIGSYS));
    Done::from(output)
        .says("The recorder may be the cause")
        .says("--pid");
}

#[test]
fn calls_after_a_jump_out_of_a_call_are_recorded() {
    let host = host();
    for pages in [1, 9] {
        let line = format!("HANG=inside{pages} trace --force -o run -- ./awkward jump-out {pages}");
        let child = host
            .command_for(&line)
            .stderr(Stdio::piped())
            .spawn()
            .unwrap();
        wait_for("the call", || {
            host.path(&format!("inside{pages}")).exists().then_some(())
        });
        signal(child.id(), Signal::ALARM);
        Done::from(child.wait_with_output().unwrap())
            .exits(0)
            .says("2 registrations and 2 deregistrations")
            .says("did not return");
    }
}

#[test]
fn a_program_that_outlives_a_killed_mrbench_loses_no_call() {
    let host = host();
    // mrbench has grown the file for the first calls before it is killed.
    let script = "./awkward pairs 1001; until [ $(cat run/*.raw | wc -c) -gt 1114112 ]; do sleep 0.05; done; kill -KILL $PPID; ./awkward pairs 30000";
    host.command_for(&format!("trace -o run -- sh -c '{script}'"))
        .output()
        .unwrap();
    let read = host
        .run("trace run")
        .exits(0)
        .prints("31,001 registrations and 31,001 deregistrations");
    assert!(!read.out.contains("could not be recorded"), "{read:?}");
}

#[test]
fn the_limit_that_stopped_the_recording_is_named() {
    let host = host();
    let trace = host.command_for("trace -o limited -- ./awkward pairs 20000");
    let mut limited = host.command("prlimit");
    limited
        .args(["--fsize=1048576", MRBENCH])
        .args(trace.get_args());
    limited.envs(
        trace
            .get_envs()
            .filter_map(|(name, value)| Some((name, value?))),
    );
    let done = Done::of(&mut limited)
        .exits(0)
        .says("the limit of ulimit -f");
    assert!(!done.err.contains("--max-size"), "{done:?}");
    host.run("trace --max-size 1M -o run -- ./awkward pairs 20000")
        .exits(0)
        .says("reached --max-size");
}

#[test]
fn only_its_owner_can_read_a_programs_arguments() {
    use std::os::unix::fs::PermissionsExt;
    let host = host();
    for force in ["", "--force"] {
        host.run(&format!(
            "trace -q {force} -o run -- ./awkward pairs 3 --api-key=hunter2"
        ))
        .exits(0);
        let mode = host
            .path("run/environment.csv")
            .metadata()
            .unwrap()
            .permissions()
            .mode();
        assert_eq!(mode & 0o077, 0);
    }
    host.run("report run -o page.html").exits(0);
    host.run("replay run -q -d io_uring --modes plain --rounds 1 -o replayed")
        .exits(0);
    for format in ["table", "markdown", "json", "csv", "perfetto"] {
        assert!(
            !host
                .run(&format!("trace run --format {format}"))
                .exits(0)
                .out
                .contains("hunter2")
        );
    }
    let found =
        Done::of(
            host.command("grep")
                .args(["-rl", "hunter2", "run", "replayed", "page.html"]),
        );
    assert_eq!(found.out, "run/environment.csv\n");
}
