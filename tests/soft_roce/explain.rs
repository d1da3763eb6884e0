//! Sampling real verbs, and the settings that forbid it.

use crate::common::*;
use crate::guest;

#[test]
fn verbs_are_sampled_and_a_setting_in_the_way_is_named() {
    let dir = Scratch::new();
    guest::run(
        &dir,
        r#"
        step root mrbench explain -q -s 16M -n 30 -o why
        paranoid=$(cat /proc/sys/kernel/perf_event_paranoid)
        echo 2 >/proc/sys/kernel/perf_event_paranoid
        step paranoid nobody mrbench explain -s 4K -o refused
        echo 1 >/proc/sys/kernel/perf_event_paranoid
        echo 2 >/proc/sys/kernel/kptr_restrict
        step hidden nobody mrbench explain -s 4K -o refused
        echo 0 >/proc/sys/kernel/kptr_restrict
        echo "$paranoid" >/proc/sys/kernel/perf_event_paranoid
    "#,
    );
    dir.step("root")
        .exits(0)
        .prints("rxe0")
        .prints("(sampled)")
        .prints("pinning")
        .prints("driver");
    dir.step("paranoid")
        .exits(2)
        .says("sysctl kernel.perf_event_paranoid=1");
    dir.step("hidden")
        .exits(2)
        .says("sysctl kernel.kptr_restrict=0");
    assert!(!dir.path("refused").exists());
}
