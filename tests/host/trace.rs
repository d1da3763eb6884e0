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
        .prints("tell whether")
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
    let screen = dir
        .mrbench("trace run")
        .prints("took 3.00 µs in all, on several threads at once");
    assert!(!screen.out.contains("2.50 µs"), "{}", screen.out);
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

#[test]
fn the_caller_is_the_users_own_code() {
    for (stack, caller, owner) in [
        (
            "start_thread;ncclProxyService;sendProxyConnect;ncclIbRegMr;wrap_ibv_reg_mr",
            "ncclProxyService",
            "pool",
        ),
        (
            "start_thread;ncclProxyService;recvProxyRegBuffer;ncclIbRegMr",
            "ncclProxyService",
            "program",
        ),
        (
            "start_thread;ucp_worker_progress;uct_ib_reg_mr",
            "ucp_worker_progress",
            "unknown",
        ),
        (
            "main;load;mooncake::TransferEngine::registerLocalMemory;mooncake::RdmaContext::reg",
            "load > mooncake::TransferEngine::registerLocalMemory",
            "program",
        ),
        (
            "main;_PyEval_EvalFrameDefault;_ctypes_callproc;ffi_call;ffi_call_unix64",
            "Python",
            "program",
        ),
    ] {
        let dir = trace(&[&format!("0 1000 reg 0x1000 1 0 {stack}")]);
        let site = &dir.mrbench("trace run --format json").json()["sites"][0];
        assert_eq!(
            (&site["caller"], &site["owner"]),
            (&caller.into(), &owner.into()),
            "{stack}"
        );
        let hints = dir.mrbench("trace run").out.contains("PYTHONPERFSUPPORT=1");
        assert_eq!(hints, caller == "Python");
    }
}

/// 400 registrations from one site. `times` gives the pause before each and its time, and `life` after how many more it ends.
fn loop_of(times: impl Fn(u64) -> (u64, u64), life: impl Fn(u64) -> u64) -> Scratch {
    let (mut calls, mut now) = (Vec::new(), 0);
    for turn in 0..400 {
        let (pause, ns) = times(turn);
        calls.push(format!(
            "{} {ns} reg {} 1048576 0 main;serve",
            now + pause,
            turn << 20
        ));
        now += pause + ns;
        for made in (0..=turn).filter(|&made| made + life(made) == turn) {
            calls.push(format!(
                "{now} 10 dereg {} 1048576 0 main;serve",
                made << 20
            ));
            now += 10;
        }
    }
    trace(&calls.iter().map(String::as_str).collect::<Vec<_>>())
}

#[test]
fn a_slow_down_is_placed_in_the_calls_or_between_them() {
    let summary =
        |times: fn(u64) -> (u64, u64)| loop_of(times, |_| 0).mrbench("trace run").exits(0);
    summary(|turn| (100 + 50 * turn, 1000))
        .first_finding("the time grows between its calls")
        .first_finding("ibv_reg_mr itself stays flat");
    summary(|turn| (100, 1000 + 50 * turn)).first_finding("the time grows in ibv_reg_mr itself");
    let one_step = summary(|turn| (100, if turn < 250 { 1000 } else { 3000 }));
    assert!(!one_step.out.contains("slows down"), "{}", one_step.out);
}

#[test]
fn a_leak_is_told_from_a_full_cache_and_from_start_up() {
    let steady = |_| (990_000, 10_000);
    let leak = loop_of(steady, |made| if made % 4 == 0 { 1000 } else { 0 });
    leak.write(
        "run/processes.csv",
        "process,pid,program,rank,memlock_bytes\n,7,server,,209715200\n",
    );
    leak.mrbench("trace run")
        .first_finding("Pinned memory keeps growing after start-up")
        .first_finding("memlock limit of 200 MiB after another 39");
    // The load stops some time before the server does.
    leak.write("run/environment.csv", "key,value\ntrace_ns,560000000\n");
    leak.mrbench("trace run").first_finding("keeps growing");
    let batch = loop_of(steady, |made| 399 - made);
    batch.write("run/environment.csv", "key,value\ntrace_ns,500000000\n");
    for healthy in [
        batch,
        loop_of(steady, |_| 50),
        loop_of(
            |turn| (if turn == 399 { 1 << 30 } else { 0 }, 1000),
            |_| 1000,
        ),
    ] {
        let done = healthy.mrbench("trace run").prints("Start-up, the first");
        assert!(!done.out.contains("growing"), "{}", done.out);
    }
    let phases = loop_of(
        |turn| (1_000_000, if turn < 20 { 9000 } else { 1000 + turn }),
        |_| 0,
    );
    let json = phases.mrbench("trace run --format json").json();
    let figures = ["start_up", "steady"]
        .map(|phase| ["median_ns", "p99_ns"].map(|name| json[phase][name].as_u64().unwrap()));
    assert_eq!(figures, [[1039, 9000], [1219, 1396]]);
}

#[test]
fn a_closed_stream_stays_closed() {
    let script = format!("{MRBENCH} trace -q -- sh -c 'test ! -e /proc/$$/fd/0' <&-");
    Done::of(Scratch::new().command("sh").args(["-c", &script])).exits(0);
}

#[test]
fn the_odd_fault_of_a_small_registration_is_not_blamed_on_its_buffer() {
    let calls = |every: u64| {
        let call = |at: u64| {
            format!(
                "{} 1000 reg {} 4096 {} f",
                at * 2000,
                at << 12,
                u64::from(at.is_multiple_of(every))
            )
        };
        let calls: Vec<_> = (1..=40).map(call).collect();
        trace(&calls.iter().map(String::as_str).collect::<Vec<_>>())
            .mrbench("trace run")
            .out
    };
    assert!(calls(1).contains("Page faults took") && !calls(8).contains("age fault"));
}

#[test]
fn a_librarys_cache_is_advised_on_only_if_the_memory_stayed_mapped() {
    let summary = |faults_between: u64| {
        let dir = Scratch::new();
        let mut text = "start_ns,ns,pid,thread,op,function,device,address,size_bytes,access,status,note,faults,stack,thread_faults\n".to_owned();
        for at in 1..6 {
            let faults = 100 + at * faults_between;
            text += &format!(
                "{at}000,10,7,7,reg,ibv_reg_mr,rxe0,0x100000,8388608,local-write,ok,,0,main;MPI_Send;uct_ib_reg_mr,{faults}\n"
            );
        }
        dir.write("run/calls.csv", text);
        dir.mrbench("trace run").exits(0).out
    };
    assert!(
        summary(0).contains("UCX_RCACHE_ENABLE") && !summary(2048).contains("UCX_RCACHE_ENABLE")
    );
}
