//! Work and waiting, on a clock that tells time.

use crate::common::*;
use crate::diagnoses::run;

#[test]
fn a_sleep_is_told_from_work_and_other_regions_are_mentioned() {
    let dir = run(r#"
        export LD_PRELOAD=$PWD/interpose.so
        quick="-q --modes plain -s 4K --rounds 3 -n 5"
        mrbench sweep $quick -o base >/dev/null
        step sleep nobody env DEREG_SLEEPS=20000 mrbench sweep $quick -o sleep
        step why env DEREG_SLEEPS=20000 mrbench explain $quick --op dereg -o why
        step traced env DEREG_SLEEPS=20000 mrbench trace -- ./cases reopened
        HOLD=/run/other.pid ./cases threads &
        until [ -s /run/other.pid ]; do sleep 0.1; done
        step spin env DEREG_SPINS=20000 mrbench sweep $quick -o spin
        kill $!; rm /run/other.pid
    "#);
    let on_cpu = |run, op: &str| number(&dir.rows(run, &format!("op={op}"))[0], "on_cpu_percent");
    assert!(on_cpu("sleep", "dereg") < 10.0 && on_cpu("spin", "dereg") > 90.0);
    assert_eq!(
        [on_cpu("sleep", "reg"), on_cpu("sleep", "copy")],
        [100.0; 2]
    );
    dir.step("sleep").exits(0).prints("(its share on the CPU)");
    assert!(!dir.step("spin").exits(0).out.contains("share on the CPU"));
    let why = dir.step("why").exits(0).prints("in do_nanosleep < ");
    assert!(!why.out.contains("firmware"), "{why:?}");
    dir.step("traced")
        .says("of it in deregistration")
        .says("Deregistrations in which the thread had to wait")
        .says("The median deregistration took");
    assert_eq!(dir.environment("spin")["other_regions"], "2 2");
    dir.mrbench("compare base spin")
        .prints("Other processes had 2 regions on the device during NEW");
}
