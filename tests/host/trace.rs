//! What is concluded from traces whose calls are known.

use crate::common::*;
use std::os::unix::process::{CommandExt, ExitStatusExt};

/// Each call is `START NS OP ADDRESS SIZE FAULTS STACK`, in one process.
fn trace(calls: &[&str]) -> Scratch {
    let mut text = "start_ns,ns,pid,thread,op,function,device,address,size_bytes,access,status,note,faults,stack\n".to_owned();
    for call in calls {
        let [start, ns, op, address, size, faults, stack] =
            call.splitn(7, ' ').collect::<Vec<_>>()[..]
        else {
            panic!("{call}");
        };
        text += &format!(
            "{start},{ns},7,7,{op},ibv_{op}_mr,rxe0,{address},{size},local-write,ok,,{faults},{stack}\n"
        );
    }
    let dir = Scratch::new();
    dir.write("run/calls.csv", text);
    dir
}

const SEND: [&str; 6] = [
    "0 4000 reg 0x900000 65536 16 main;MPI_Init;ucs_mpool_grow;uct_ib_reg_mr",
    "5000 1000 reg 0x100000 65536 0 main;MPI_Send;uct_ib_reg_mr",
    "6000 500 dereg 0x100000 65536 0 main;MPI_Wait;uct_ib_dereg_mr",
    "7000 1000 reg 0x100000 65536 0 main;MPI_Send;uct_ib_reg_mr",
    "8000 500 dereg 0x100000 65536 0 main;MPI_Wait;uct_ib_dereg_mr",
    "9000 1000 reg 0x108000 65536 0 main;MPI_Send;uct_ib_reg_mr",
];

#[test]
fn the_figures_are_those_of_the_calls() {
    let dir = trace(&SEND);
    let json = dir.mrbench("trace run --format json").exits(0).json();
    let at = |path: &str| {
        json.pointer(path)
            .unwrap_or_else(|| panic!("{path}"))
            .to_string()
    };
    for (path, value) in [
        ("/processes/0/share", "0.8"),
        ("/processes/0/peak/pinned_bytes", "131072"),
        ("/processes/0/left/regions", "2"),
        ("/sites/0/owner", "\"pool\""),
        ("/sites/1/caller", "\"main > MPI_Send\""),
        ("/sites/1/ns", "4000"),
        // The last call only overlaps the earlier ones, so a cache would miss.
        ("/repeats/0/count", "1"),
        ("/repeats/0/saved_ns", "1500"),
        ("/faults/least_ns", "3000"),
        ("/faults/most_ns", "4000"),
    ] {
        assert_eq!(at(path), value, "{path}");
    }
    dir.mrbench_in_80_columns("trace run")
        .prints("UCX_RCACHE_ENABLE")
        .prints("software device");
    dir.mrbench("trace run --format csv")
        .prints("main > MPI_Send,UCX,program,3,2,4000");
}

#[test]
fn threads_that_register_at_once_count_once_in_the_share() {
    let dir = trace(&[
        "0 1000 reg 0x1000 1 0 f",
        "500 1000 reg 0x2000 1 0 f",
        "2000 1000 reg 0x3000 1 0 f",
    ]);
    assert_eq!(
        dir.mrbench("trace run --format json").json()["processes"][0]["ns"],
        2500
    );
}

#[test]
fn a_programs_names_stay_text() {
    let dir = trace(&["0 1000 reg 0x1000 1 0 =<script>\u{7}|"]);
    dir.mrbench("report run -o run.html").exits(0);
    assert!(!dir.read("run.html").contains("<script"));
    assert!(!dir.mrbench("trace run").exits(0).out.contains('\u{7}'));
    dir.mrbench("trace run --format csv").prints("\n'=<script>");
}

#[test]
fn a_damaged_trace_never_panics() {
    let dir = trace(&SEND);
    let (good, mut random) = (dir.read("run/calls.csv"), fastrand::Rng::with_seed(1));
    let junk = [
        "",
        "0",
        "dereg",
        "rereg",
        "failed",
        "18446744073709551615",
        "0xffffffffffffffff",
        "\"",
        "-1",
    ];
    for _ in 0..60 {
        let mut fields: Vec<_> = good.split(',').collect();
        for _ in 0..3 {
            let at = random.usize(14..fields.len());
            fields[at] = junk[random.usize(..junk.len())];
        }
        dir.write("run/calls.csv", fields.join(","));
        for line in ["trace run", "trace run --format perfetto", "report run"] {
            assert!(matches!(dir.mrbench(line).code, 0 | 2), "{line}");
        }
    }
}

#[test]
fn a_key_that_a_spreadsheet_gave_a_decimal_point_still_finds_its_stack() {
    let dir = trace(&["0 4000 reg 0x900000 65536 0 2.0"]);
    dir.write("run/stacks.csv", "stack,function,library\n2,send_all,app\n");
    dir.mrbench("trace run").exits(0).prints("send_all");
}

#[test]
fn a_replay_does_not_replace_its_trace() {
    let dir = trace(&SEND);
    dir.mrbench("replay run -d io_uring -o run --force")
        .exits(2)
        .says("holds the trace");
    dir.mrbench("trace run").exits(0);
}

#[test]
fn a_file_that_the_program_writes_in_the_traces_folder_is_kept() {
    let dir = Scratch::new();
    dir.mrbench("trace -o run -- sh -c 'echo mine >run/calls.csv'")
        .exits(0)
        .says("the program has written");
    assert_eq!(dir.read("run/calls.csv"), "mine\n");
    dir.mrbench("trace run").exits(0);
}

#[test]
fn mrbench_ends_by_the_signal_that_ended_the_program() {
    let dir = Scratch::new();
    for number in [
        libc::SIGINT,
        libc::SIGSEGV,
        libc::SIGPIPE,
        libc::SIGKILL,
        libc::SIGRTMIN() + 1,
    ] {
        let program = format!(
            "import os, signal\nif {number} != 9: signal.signal({number}, signal.SIG_DFL)\nos.kill(os.getpid(), {number})"
        );
        let mut command = dir.mrbench_command("trace --force -o run -- python3 -c");
        let output = command.arg(program).output().unwrap();
        assert_eq!(
            (output.status.signal(), output.status.core_dumped()),
            (Some(number), false)
        );
        Done::from(output).says("The program was ended by ");
    }
    // A shell stops its loop at Ctrl-C only if the command in it dies of that signal.
    let looping =
        format!("for turn in 1 2; do echo $turn; {MRBENCH} trace -q -- sh -c 'kill -INT 0'; done");
    let mut shell = dir.command("env");
    shell
        .args(["--default-signal=INT", "bash", "-c", &looping])
        .process_group(0);
    assert_eq!(Done::of(&mut shell).out, "1\n");
}

#[test]
fn the_program_inherits_the_signals_that_were_ignored_or_blocked() {
    let dir = Scratch::new();
    for choice in [
        "--default-signal",
        "--ignore-signal=PIPE,CHLD,HUP",
        "--block-signal=USR1,ALRM",
    ] {
        let state = |tracer: &[&str]| {
            let mut command = dir.command("env");
            command
                .arg(choice)
                .args(tracer)
                .args(["grep", "^Sig[BI]", "/proc/self/status"]);
            let done = Done::of(&mut command).exits(0).prints("SigIgn");
            // Signals 32 and 33 are glibc's own.
            let mask = |word| {
                u64::from_str_radix(word, 16)
                    .ok()
                    .map(|mask| mask & !(3 << 31))
            };
            done.out
                .split_whitespace()
                .filter_map(mask)
                .collect::<Vec<_>>()
        };
        assert_eq!(
            state(&[MRBENCH, "trace", "-q", "--"]),
            state(&[]),
            "{choice}"
        );
    }
}
