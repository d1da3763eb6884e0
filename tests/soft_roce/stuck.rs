//! A call that does not return is shown while it lasts, and afterwards.

use crate::common::*;
use crate::guest;

/// For each program: the call, its caller, and what its thread does.
const STUCK: [(&str, &str, &str, &str); 5] = [
    (
        "fault",
        "ibv_reg_mr of 8 MiB",
        "publish",
        "sleeps in the kernel, in handle_userfault",
    ),
    (
        "lock",
        "ibv_reg_mr",
        "publish",
        "waits for a lock in user space",
    ),
    ("pipe", "ibv_dereg_mr", "withdraw", "pipe_read, under "),
    ("spin", "ibv_reg_mr", "publish", "is running, in "),
    ("stop", "ibv_reg_mr", "publish", "is stopped"),
];

fn run(script: &str) -> Scratch {
    let dir = Scratch::new();
    let flags = "-O1 -rdynamic -libverbs -lpthread";
    dir.build_program("stuck", include_str!("../common/stuck.c"), flags);
    // The words of the live line, or of a program that has ended instead. On Linux 6.1, `fault` fails with EFAULT.
    let wait = r#"announced() { until grep -qs 'has run for\|has ended\|saved the trace' "$1"; do sleep 0.2; done; }"#;
    guest::run(&dir, &format!("{wait}\n{script}"));
    dir
}

/// Both the live line and the summary have the answer.
#[track_caller]
fn check(texts: [&str; 2], (_, call, caller, doing): (&str, &str, &str, &str)) {
    for text in texts {
        let from = format!("from {caller} (stuck)");
        let is_answer = |line: &str| [call, &from, doing].iter().all(|it| line.contains(it));
        assert!(text.lines().any(is_answer), "{text}");
    }
}

#[test]
fn the_preloaded_recorder_tells_of_it() {
    let dir = run(r#"
        for case in fault lock pipe spin stop; do
            mrbench trace -o $case -- sh -c "echo \$\$ >/run/$case.pid; exec ./stuck $case /" 2>/run/$case.said &
        done
        for case in fault lock pipe spin stop; do
            announced /run/$case.said; cp /run/$case.said $case.live; kill -9 $(cat /run/$case.pid)
        done
        wait; rm -f /.ready
    "#);
    for case in STUCK {
        let stored = dir.mrbench(&format!("trace {}", case.0)).exits(0).out;
        check([&dir.read(&format!("{}.live", case.0)), &stored], case);
    }
}

#[test]
fn a_watch_and_doctor_find_it_whenever_they_begin() {
    let dir = run(r#"
        for case in fault lock pipe spin stop; do
            gated $case ./stuck $case
            [ $case != fault ] && [ $case != lock ] || watch early-$case mrbench trace --pid $gated -o early-$case
            touch /run/$case
            [ $case != fault ] && [ $case != lock ] || { announced /run/early-$case.err; kill $watcher; watched early-$case; }
            watch late-$case mrbench trace --pid $gated -o late-$case
            announced /run/late-$case.err; kill $watcher; watched late-$case
            step doctor-$case mrbench doctor --pid $gated
            kill -9 $gated; rm /run/$case
        done
        gated slow ./stuck slow; touch /run/slow
        watch slow mrbench trace --pid $gated -o slow
        announced /run/slow.err; kill -USR1 $gated; watched slow
        gated busy ./stuck busy; touch /run/busy
        step busy mrbench trace --pid $gated --duration 5s -o busy; kill $gated
    "#);
    for case in STUCK {
        let late = dir
            .step(&format!("late-{}", case.0))
            .exits(0)
            .says("at least");
        let doctor = dir.step(&format!("doctor-{}", case.0)).exits(0).out;
        check([&late.err, &late.out], case);
        check([&doctor; 2], case);
        assert!(!doctor.contains("pins more than"), "{doctor}");
    }
    for case in &STUCK[..2] {
        let early = dir.step(&format!("early-{}", case.0)).exits(0);
        check([&early.err, &early.out], *case);
    }
    assert!(!dir.step("early-fault").err.contains("at least"));
    dir.step("doctor-lock")
        .prints("< madvise <")
        .prints("has run for at least");
    dir.step("slow")
        .exits(0)
        .says("has ended")
        .prints("no figure has that time");
    let busy = dir.step("busy").exits(0);
    assert!(!busy.err.contains("has run for"), "{busy:?}");
}
