//! Ways in which a roll-out could be passed wrongly, each with a small pair of runs.

use crate::common::*;

fn usual() -> Synthetic {
    Synthetic::default()
}

fn three() -> Synthetic {
    Synthetic { runs: 3, ..usual() }
}

/// A folder with the runs `base` and `new`.
fn pair(base: Synthetic, new: Synthetic) -> Scratch {
    let dir = Scratch::new();
    base.write(&dir, "base");
    new.write(&dir, "new");
    dir
}

fn headline(done: Done) -> String {
    done.out.lines().next().unwrap().into()
}

fn calls(json: &serde_json::Value, list: &str) -> Vec<String> {
    let all = json[list].as_array().unwrap().iter();
    all.map(|it| it["call"].as_str().unwrap().into()).collect()
}

#[test]
fn a_fallback_is_recorded_and_against_a_nic_it_is_a_regression() {
    let dir = Scratch::new();
    let sweep = "-q --modes plain -s 4K --rounds 1 -n 3";
    dir.mrbench(&format!("{sweep} -o chosen")).exits(0);
    dir.mrbench(&format!("{sweep} -d io_uring -o named"))
        .exits(0);
    assert_eq!(dir.environment("named")["device_choice"], "named");
    let chosen = dir.environment("chosen");
    assert_eq!(
        chosen["device_choice"] == "fallback",
        chosen["device"] == "io_uring"
    );

    let with = |environment| {
        let dir = pair(
            usual(),
            Synthetic {
                factor: |_| 0.1,
                environment,
                ..usual()
            },
        );
        dir.edit("new/summary.csv", "test0", "io_uring");
        dir
    };
    let fallen = with("device_choice,fallback\n");
    for new in ["new", "new/summary.csv"] {
        let done = fallen.mrbench(&format!("compare base {new}")).exits(1);
        assert!(headline(done.prints("the device is gone")).ends_with("test0 is gone"));
    }
    with("device_choice,named\n")
        .mrbench("compare base new --strict")
        .exits(0);
    with("front,cli\ncommand_line,mrbench sweep -o new\n")
        .mrbench("compare base new --strict")
        .exits(1)
        .prints("NEW does not say whether io_uring was asked for");
    let silent = with("");
    silent
        .mrbench("compare base new")
        .exits(0)
        .prints("but NEW was not measured on test0");
    silent.mrbench("compare base new --strict").exits(1);
}

#[test]
fn a_nic_that_gives_way_to_soft_roce_is_gone_too() {
    let dir = pair(
        usual(),
        Synthetic {
            environment: "device_choice,default\n",
            ..usual()
        },
    );
    dir.mrbench("compare base new").exits(0);
    dir.edit("new/summary.csv", "test0", "rxe0");
    dir.mrbench("compare base new")
        .exits(1)
        .prints("test0 is gone");
}

#[test]
fn a_baseline_from_a_busy_host_hides_no_regression() {
    let busy = || Synthetic {
        host: 1.6,
        ..usual()
    };
    for rounds in [10, 1] {
        let slower = Synthetic {
            factor: |_| 1.4,
            rounds,
            ..usual()
        };
        let dir = pair(Synthetic { rounds, ..busy() }, slower);
        dir.mrbench("compare base new")
            .exits(3)
            .prints("measure BASE again");
    }
    // Calls can slow down more than the loop does, so even this may hide a regression.
    pair(busy(), usual()).mrbench("compare base new").exits(3);
}

#[test]
fn what_new_has_lost_is_a_regression_and_what_it_was_not_asked_for_fails_a_strict_gate() {
    let without_contiguous = |damage: fn(&str) -> Option<String>| {
        let dir = pair(usual(), usual());
        let summary = dir.read("new/summary.csv");
        let lines = summary.split_inclusive('\n');
        let lines = lines.filter_map(|line| {
            if line.contains("contiguous") {
                damage(line)
            } else {
                Some(line.into())
            }
        });
        dir.write("new/summary.csv", lines.collect::<String>());
        std::fs::remove_file(dir.path("new/samples.csv")).unwrap();
        dir
    };
    let lost = without_contiguous(|line| Some(line.replace(",ok,", ",unsupported,")));
    lost.mrbench("compare base new")
        .exits(1)
        .prints("(21 sizes): ok in BASE, unsupported in NEW");

    let fewer = without_contiguous(|_| None);
    let done = fewer
        .mrbench("compare base new")
        .exits(0)
        .prints("contiguous reg, 1 KiB to 1 GiB");
    assert!(headline(done).ends_with("but NEW lacks 42 of BASE's measurements"));
    fewer
        .mrbench("compare base new --format csv")
        .says("NEW lacks 42");
    for dir in [&lost, &fewer] {
        dir.mrbench("compare base new --strict").exits(1);
        dir.mrbench("compare base new --strict --modes contiguous")
            .exits(1);
        dir.mrbench("compare base new --strict --modes plain")
            .exits(0);
        dir.mrbench("compare new base --strict").exits(0);
    }
    // Without its record, a run that was killed looks like one that was asked for less.
    std::fs::remove_file(fewer.path("new/environment.csv")).unwrap();
    fewer.mrbench("compare base new").exits(3);

    let dir = pair(usual(), usual());
    dir.edit("new/environment.csv", "complete,true", "complete,false");
    assert!(headline(dir.mrbench("compare base new").exits(3)).ends_with("NEW is incomplete"));
    dir.mrbench("compare base new --strict").exits(1);
    dir.mrbench("compare base new/summary.csv --strict")
        .exits(1);
}

#[test]
fn a_lower_ceiling_is_a_regression() {
    let dir = Scratch::with_released_runs();
    dir.mrbench("compare ceiling ceiling-half")
        .exits(1)
        .prints("ceiling plain single: 50% less can be registered, from 16 MiB");
    let json = dir
        .mrbench("compare ceiling-half ceiling --strict --format json")
        .exits(0)
        .json();
    assert_eq!(calls(&json, "cells"), ["larger"; 4]);
    assert_eq!(json["cells"][0]["new_size_bytes"], 16 << 20);
}

#[test]
fn a_control_decides_nothing() {
    let dir = pair(usual(), usual());
    let with_copy = |run: &str, figures: &str| {
        let name = format!("{run}/summary.csv");
        let own = dir
            .read(&name)
            .split_inclusive('\n')
            .filter(|line| !line.starts_with("copy"))
            .collect::<String>();
        dir.write(
            &name,
            format!("{own}copy,plain,4096,0,1,0,copy,test0,1.0,native,{figures}\n"),
        );
    };
    with_copy("base", "ok,,1,100,100,100,100");
    with_copy("new", "ok,,1,900,900,900,900");
    let json = dir
        .mrbench("compare base new --format json")
        .exits(0)
        .json();
    assert_eq!(calls(&json, "cells").last().unwrap(), "control");
    for figures in ["failed,ENOMEM,,,,,", "unsupported,,,,,,"] {
        with_copy("new", figures);
        dir.mrbench("compare base new --strict").exits(0);
    }
}

#[test]
fn pooling_across_a_change_of_the_machine_is_not_silent() {
    let dir = Scratch::new();
    for (night, environment) in [
        "firmware,1.0\ntime,2026-01-01T02:00:00Z\n",
        "firmware,2.0\ntime,2026-01-02T02:00:00Z\n",
    ]
    .into_iter()
    .enumerate()
    {
        Synthetic {
            environment,
            ..usual()
        }
        .write(&dir, &format!("the nights/{night}"));
    }
    usual().write(&dir, "new");
    dir.mrbench("compare 'the nights' new")
        .exits(0)
        .prints("combines runs that differ in firmware (1.0, 2.0); `mrbench history 'the nights'`");
}

#[test]
fn what_the_data_cannot_settle_is_not_called_the_same() {
    let found = |runs, noise| {
        let side = || Synthetic {
            runs,
            noise,
            rounds: 1,
            ..usual()
        };
        calls(
            &pair(side(), side())
                .mrbench("compare base new --format json")
                .json(),
            "bands",
        )
    };
    assert!(!found(3, 0.6).contains(&"no change".into()));
    assert_eq!(found(1, 0.0), ["unsettled"; 16]);
    assert_eq!(found(3, 0.01), ["no change"; 16]);
}

#[test]
fn faster_small_sizes_do_not_hide_slower_large_ones() {
    let factor = |size| if size > 1 << 20 { 1.3 } else { 0.75 };
    let dir = pair(three(), Synthetic { factor, ..three() });
    let json = dir
        .mrbench("compare base new --format json")
        .exits(1)
        .json();
    assert_eq!(
        calls(&json, "bands")[..5],
        ["cheaper", "cheaper", "slower", "slower", "no change"]
    );
    assert!((json["bands"][3]["ratio"].as_f64().unwrap() - 1.3).abs() < 0.02);
    assert!(
        !dir.mrbench("compare base new")
            .out
            .contains("geometric mean")
    );
}

#[test]
fn a_band_shows_what_no_one_size_can() {
    let noisy = || Synthetic {
        noise: 0.15,
        rounds: 12,
        ..three()
    };
    let dir = pair(
        noisy(),
        Synthetic {
            factor: |_| 1.2,
            ..noisy()
        },
    );
    dir.mrbench("compare base new")
        .exits(1)
        .prints("plain reg, ");
}

#[test]
fn every_verdict_says_what_a_pass_rules_out() {
    for (runs, clock) in [(3, "native"), (1, "native"), (1, "counted")] {
        let side = |factor| Synthetic {
            runs,
            clock,
            factor,
            noise: 0.002,
            ..usual()
        };
        for (new, code) in [(side(|_| 1.0), 0), (side(|_| 3.0), 1)] {
            let done = pair(side(|_| 1.0), new)
                .mrbench("compare base new --format markdown")
                .exits(code);
            done.prints("To pass, no median");
        }
    }
    let dir = pair(three(), three());
    let caught = &dir.mrbench("compare base new --format json").json()["catches_percent"];
    assert!(
        (5.0..15.5).contains(&caught["all_sizes"].as_f64().unwrap()),
        "{caught}"
    );
    dir.mrbench("compare base new --rule-out 0.1")
        .exits(3)
        .prints("Looks slower");
}

#[test]
fn one_boots_accident_is_no_verdict() {
    let boot = |factor, environment| Synthetic {
        clock: "counted",
        noise: 0.0,
        factor,
        environment,
        ..usual()
    };
    let accident = |size| if size == 1 << 29 { 1.45 } else { 1.0 };
    let dir = pair(boot(|_| 1.0, "boot_id,a\n"), boot(accident, "boot_id,b\n"));
    dir.mrbench("compare base new")
        .exits(3)
        .prints("two boots each");
    boot(|_| 1.0, "boot_id,c\n").write(&dir, "base/boot-2");
    boot(accident, "boot_id,b\n").write(&dir, "new/boot-2");
    dir.mrbench("compare base new").exits(3);
    boot(accident, "boot_id,d\n").write(&dir, "new/boot-2");
    dir.mrbench("compare base new").exits(1);

    dir.mrbench("-q -d io_uring -s 1 --rounds 1 -o new --force")
        .exits(0);
    assert!(!dir.path("new/boot-2/summary.csv").exists());
}

#[test]
fn weights_reconcile_the_samples_with_the_summary_and_raw_keeps_every_call() {
    let dir = Scratch::new();
    let sweep = "-q -d io_uring --modes plain --no-copy -s 64K --rounds 2 -n 5000";
    dir.mrbench(&format!("{sweep} -o thinned")).exits(0);
    dir.mrbench(&format!("{sweep} -o raw --raw")).exits(0);
    for (run, rows) in [("thinned", 102), ("raw", 10_000)] {
        let mut samples = dir.table(&format!("{run}/samples.csv"));
        samples.retain(|row| row["op"] == "reg");
        let calls = samples
            .iter()
            .flat_map(|row| vec![number(row, "ns"); number(row, "weight") as usize]);
        let mut calls: Vec<_> = calls.collect();
        calls.sort_by(f64::total_cmp);
        assert_eq!((samples.len(), calls.len()), (rows, 10_000));
        assert!(
            (calls[4800]..=calls[5200]).contains(&dir.median(run, "op=reg")),
            "{run}"
        );
    }
}
