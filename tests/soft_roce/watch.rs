//! `trace --pid` and `--all`: the kernel's probes.

use crate::common::*;
use crate::guest;
use std::collections::BTreeMap;

/// Of one program's calls, what both recorders must agree on. Only the stack's start differs in a static program.
fn calls_of(dir: &Scratch, run: &str, program: &str) -> Vec<String> {
    let table = |name| dir.table(&format!("{run}/{name}.csv"));
    let (processes, frames) = (table("processes"), table("stacks"));
    let is_own = |call: &&Row| {
        processes
            .iter()
            .any(|it| it["process"] == call["process"] && it["program"] == program)
    };
    let describe = |call: &Row| {
        let stack = frames
            .iter()
            .filter(|it| it["stack"] == call["stack"])
            .map(|it| &*it["function"]);
        let callers: Vec<_> = stack
            .skip_while(|name| !["main", "borrow"].contains(name))
            .collect();
        let errno = call["note"].split(' ').next().unwrap();
        let [op, device, size, access, status] =
            ["op", "device", "size_bytes", "access", "status"].map(|name| &call[name]);
        format!(
            "{op} {device} {size} {access} {status} {errno} {}",
            callers.join(";")
        )
    };
    let calls = table("calls");
    calls
        .iter()
        .filter(is_own)
        .filter(|call| call["size_bytes"] != "0")
        .map(describe)
        .collect()
}

#[test]
fn a_watch_gives_the_calls_of_the_preloaded_recorder_and_what_that_cannot_see() {
    let dir = Scratch::new();
    dir.build_watched();
    guest::run(
        &dir,
        r#"
        ip link add other0 type dummy; rdma link add second type rxe netdev other0; chmod 666 /dev/infiniband/*
        step preloaded mrbench trace -o preloaded -- ./watched mixed
        export METRICS=/run/watch.prom
        gated one ./watched mixed
        watch one mrbench trace --pid $gated -o one --metrics $METRICS --interval 100ms
        env -u METRICS ./watched 1 || true
        touch /run/one
        watched one

        # This file has a name only in the program's own mount namespace.
        gated boxed unshare -pmf sh -c 'mount -t tmpfs none /mnt; cp watched /mnt/boxed; /mnt/boxed mixed $0'
        watch all mrbench trace --all -o all --metrics $METRICS --interval 100ms
        touch /run/boxed
        ./static mixed || true
        wait $gated || true
        cp watched leaky; ./leaky give-back || true
        ./watched stall & stalled=$!
        until [ -e /run/stalls ] && ! grep -qs 'State:.R' /proc/$stalled/status; do sleep 0.1; done
        kill -TERM $watcher; watched all
        kill -KILL $stalled || true
        cp $METRICS all.prom
        rdma link del second; ip link del other0
        "#,
    );
    let expected = calls_of(&dir, "preloaded", "watched");
    assert_eq!(expected.len(), 10);
    assert!(
        expected.contains(&"reg second 24576 local-write ok  main;mixed;keep".into()),
        "{expected:#?}"
    );
    for (run, program) in [("one", "watched"), ("all", "static"), ("all", "boxed")] {
        assert_eq!(calls_of(&dir, run, program), expected, "{program}");
    }
    let summary = dir
        .step("one")
        .exits(0)
        .says("watching watched (pid")
        .prints("is read-only, and the call asks for write access")
        .prints("add IBV_ACCESS_LOCAL_WRITE")
        .prints("never deregistered 1 region, which pinned 28 KiB until it ended")
        .prints("already held 1 region (64 KiB) before the watch began. It deregistered 1 of them")
        .out;
    assert!(!summary.contains("page fault"), "{summary}");
    assert_eq!(dir.mrbench("trace one").exits(0).out, summary);
    assert_eq!(dir.environment("one")["complete"], "true");
    dir.mrbench("report one --out one.html").exits(0);
    dir.mrbench("trace one --format perfetto").exits(0).json();
    dir.mrbench("replay one -d io_uring --modes plain --rounds 1 -o replayed")
        .exits(0);

    let all = dir
        .step("all")
        .exits(0)
        .prints("By container")
        .prints("pid:[")
        .prints("given back to the kernel by give_back > sbrk (leaky)")
        .prints("only UCX saw this one. Set FI_MR_CACHE_MONITOR=userfaultfd");
    // In Linux 6.1 that call fails in place of waiting.
    if !dir.environment("all")["kernel"].starts_with("6.1.") {
        all.prints("ibv_reg_mr of 32 KiB on rxe0, from keep (watched)")
            .prints("was under way and did not return");
    }
    let calls = dir.table("all/calls.csv");
    let stale = calls
        .iter()
        .filter(|call| call["note"].contains("stale data"));
    let pages: Vec<_> = stale
        .map(|call| number(call, "size_bytes") / 4096.0)
        .collect();
    assert_eq!(pages, [1.0, 2.0, 3.0, 4.0, 5.0, 6.0]);
    let metrics = dir.read("all.prom");
    for line in [
        r#"mrbench_registrations_total{device="second",program="static"} 2"#,
        r#"mrbench_registration_seconds_count{device="rxe0",program="boxed"} 3"#,
        r#"mrbench_failures_total{device="rxe0",errno="EFAULT",program="boxed"} 1"#,
        r#"mrbench_regions{device="rxe0",program="boxed"} 0"#,
    ] {
        assert!(metrics.lines().any(|own| own == line), "{line}\n{metrics}");
    }
}

#[test]
fn every_call_is_recorded_or_counted_as_lost_and_a_killed_watcher_leaves_no_armed_probe() {
    let dir = Scratch::new();
    dir.build_watched();
    guest::run(
        &dir,
        r#"
        mkdir /run/debug; mount -t debugfs none /run/debug
        gated crowd ./watched crowd
        watch crowd mrbench trace --pid $gated -o crowd --format json
        touch /run/crowd; watched crowd

        # These calls fill 48 MiB, so the buffer of 32 MiB overflows while mrbench is stopped.
        gated flood taskset 1 ./watched 4000
        watch flood mrbench trace --pid $gated -o flood
        kill -STOP $watcher; touch /run/flood; wait $gated || true; kill -CONT $watcher; watched flood

        gated killed ./watched 3
        watch killed mrbench trace --all -o killed --metrics killed.prom --interval 100ms
        until grep -q '^mrbench_regions' killed.prom; do sleep 0.1; done
        cp killed.prom before.prom
        touch /run/killed; wait $gated || true
        until grep -q '^mrbench_deregistrations_total.* 4' killed.prom; do sleep 0.1; done
        grep -c . /run/debug/kprobes/list >probes
        kill -KILL $watcher; watched killed
        grep -vc DISABLED /run/debug/kprobes/list >>probes || true
        grep -c . /run/debug/kprobes/list >left
        watch first mrbench trace --all -o first; first=$watcher
        grep -c . /run/debug/kprobes/list >>left
        watch second mrbench trace --all -o second
        grep -c tracefs /proc/mounts >>left || true
        ./watched 2 || true
        kill $watcher; watched second
        ./watched 3 || true
        watcher=$first; kill $watcher; watched first
        grep -c . /run/debug/kprobes/list >>left || true
        umount /run/debug

        echo mine >notes; step notes mrbench trace --all --metrics notes
        step refused nobody mrbench trace --all -o refused
        paranoia=$(cat /proc/sys/kernel/perf_event_paranoid); echo 2 >/proc/sys/kernel/perf_event_paranoid
        with() { nobody --inh-caps $1 --ambient-caps $1 mrbench trace --all --duration 10ms --metrics capable.prom; }
        step unmounted with +perfmon,+dac_override
        mount -t tracefs none /sys/kernel/tracing
        step incapable with +perfmon
        step capable with +perfmon,+dac_override
        umount /sys/kernel/tracing
        echo $paranoia >/proc/sys/kernel/perf_event_paranoid
        "#,
    );
    for (run, made) in [("crowd", 2.0 * 64.0 * 3.0 + 1.0), ("flood", 8001.0)] {
        let facts: BTreeMap<_, _> = dir.environment(run).into_iter().collect();
        let [recorded, lost] =
            ["trace_rows.calls", "trace_lost_calls"].map(|key| facts[key].parse::<f64>().unwrap());
        assert!(
            recorded > 0.0 && recorded + lost == made,
            "{run}: {recorded} and {lost}"
        );
        assert_eq!(facts["complete"] == "true", lost == 0.0);
    }
    dir.step("crowd").exits(0).json();
    assert_eq!(dir.environment("crowd")["complete"], "true");
    let flood = dir
        .step("flood")
        .exits(0)
        .prints("calls could not be recorded")
        .out;
    assert!(
        !["never deregistered", "held up to", "under way"]
            .iter()
            .any(|claim| flood.contains(claim)),
        "{flood}"
    );

    assert!(
        dir.read("before.prom")
            .contains(r#"mrbench_registered_bytes{device="rxe0",program="watched"} 65536"#)
    );
    let probes = dir.read("probes");
    assert!(
        probes.ends_with("\n0\n") && !probes.starts_with('0'),
        "{probes}"
    );
    let count = probes.lines().next().unwrap();
    assert_eq!(dir.read("left"), format!("{count}\n{count}\n0\n0\n"));
    dir.step("first")
        .exits(0)
        .prints("5 registrations and 5 deregistrations");
    dir.step("second")
        .exits(0)
        .prints("2 registrations and 2 deregistrations");
    dir.step("unmounted").exits(2).says("mount -t tracefs");
    dir.step("incapable").exits(2).says("CAP_DAC_OVERRIDE");
    dir.mrbench("trace killed")
        .exits(0)
        .prints("3 registrations and 4 deregistrations");

    dir.step("notes")
        .exits(2)
        .says("is not a file of mrbench's metrics");
    assert_eq!(dir.read("notes"), "mine\n");
    dir.step("refused")
        .exits(2)
        .says("give it CAP_")
        .says("mrbench trace -- PROGRAM");
    assert!(!dir.path("refused").exists());
    dir.step("capable")
        .exits(0)
        .prints("No process has made a call");
    dir.mrbench("trace --pid 4194304")
        .exits(2)
        .says("there is no running process");
}

#[test]
fn a_program_has_one_name_in_the_metrics_whatever_it_is_called() {
    let dir = Scratch::new();
    dir.build_watched();
    guest::run(
        &dir,
        r#"
        export METRICS=/run/names.prom
        odd=$(printf 'a\nb'); cp watched "$odd"; cp watched обучение-модели
        gated early "./$odd" 1; early=$gated
        watch names mrbench trace --all --metrics $METRICS --interval 100ms
        gated late "./$odd" 1; late=$gated
        gated cut ./обучение-модели 1; cut=$gated
        ./watched rename & renamed=$!
        until [ -e /run/holds ]; do kill -0 $renamed; sleep 0.1; done
        kill $watcher; watched names; cp $METRICS .
        kill $early $late $cut $renamed
        "#,
    );
    let metrics = dir.read("names.prom");
    let gauges = metrics
        .lines()
        .filter_map(|it| it.strip_prefix("mrbench_registered_bytes{device=\"rxe0\",program="));
    assert_eq!(
        gauges.collect::<Vec<_>>(),
        [
            "\"a b\"} 131072",
            "\"watched\"} 4096",
            "\"обучени\u{fffd}\"} 65536"
        ]
    );
    assert!(
        metrics.contains("registrations_total{device=\"rxe0\",program=\"watched\"} 2"),
        "{metrics}"
    );
}
