//! The rule for times, on edited copies of one real sweep.

use crate::common::*;
use itertools::iproduct;

/// Copies the sweep to `run`, with every call this many times slower, and with these facts in its record.
fn copy(dir: &Scratch, run: &str, factor: f64, facts: &[(&str, &str)]) {
    dir.copy_run(&sweeps()[0], run, |row| scale(row, EVERY_CALL, factor));
    facts
        .iter()
        .for_each(|(key, value)| dir.set_fact(run, key, value));
}

fn edit(dir: &Scratch, run: &str, change: impl Fn(&mut Row)) {
    dir.copy_run(&dir.path(run), run, change);
}

fn set(column: &str, value: &str) -> impl Fn(&mut Row) {
    move |row| drop(row.insert(column.into(), value.into()))
}

fn pair(factor: f64) -> Scratch {
    let dir = Scratch::new();
    copy(&dir, "base", 1.0, &[]);
    copy(&dir, "new", factor, &[]);
    dir
}

#[test]
fn the_three_sentences_decide_in_their_order_at_every_size() {
    // BASE's trimmed mean and median are 100, and its best round 95.
    for (size, (best, trimmed, median, code)) in iproduct!(
        [4096u64, 1 << 30],
        [
            (106, 106, 106, 1),
            (104, 114, 114, 0),
            (104, 116, 100, 3),
            (104, 104, 116, 3),
            (60, 60, 60, 0),
        ]
    ) {
        let dir = Scratch::new();
        let header = "size_bytes,mode,best_round_ns,trimmed_mean_ns,median_ns";
        dir.write("base.csv", format!("{header}\n{size},plain,95,100,100\n"));
        dir.write(
            "new.csv",
            format!("{header}\n{size},plain,{best},{trimmed},{median}\n"),
        );
        dir.mrbench("compare base.csv new.csv").exits(code);
        // A BASE whose averages a neighbour has raised still has its best round.
        dir.write("base.csv", format!("{header}\n{size},plain,50,150,150\n"));
        dir.mrbench("compare base.csv new.csv").exits(3);
    }
}

#[test]
fn one_run_a_side_shows_ten_percent_and_a_rise_of_the_large_sizes_alone() {
    pair(1.1).mrbench("compare base new").exits(1);
    let dir = pair(1.0);
    dir.mrbench("compare base new").exits(0);
    edit(&dir, "new", |row| {
        if row["mode"] == "plain" && row["op"] == "reg" && number(row, "size_bytes") > 4e7 {
            scale(row, EVERY_CALL, 1.35)
        }
    });
    dir.mrbench("compare base new")
        .exits(1)
        .prints("plain reg, 64 MiB to 1 GiB: 35% slower");
}

#[test]
fn between_different_cpus_the_figures_are_taken_at_their_word() {
    for (control_ns, (factor, code)) in iproduct!(["4000", "6000"], [(0.7, 0), (1.0, 0), (1.3, 1)])
    {
        let dir = Scratch::new();
        copy(&dir, "base", 1.0, &[("cpu", "one"), ("pacing_ns", "5000")]);
        copy(
            &dir,
            "new",
            factor,
            &[("cpu", "another"), ("pacing_ns", control_ns)],
        );
        dir.mrbench("compare base new")
            .exits(code)
            .prints("one -> another");
    }
}

#[test]
fn a_side_that_waited_for_a_cpu_decides_nothing_in_its_own_favour() {
    for (side, factor, code) in [
        ("base", 1.0, 3),
        ("base", 1.3, 1),
        ("new", 1.0, 0),
        ("new", 10.0, 3),
    ] {
        let dir = pair(factor);
        edit(&dir, side, set("queued_percent", "40"));
        let done = dir.mrbench("compare base new").exits(code);
        let cause = format!("{}'s calls waited for a CPU", side.to_uppercase());
        assert_eq!(done.out.contains(&cause), code == 3, "{}", done.out);
    }
}

#[test]
fn a_wait_in_other_rows_excuses_a_rise_up_to_the_widest_limit() {
    for (factor, code) in [(1.3, 3), (2.0, 1)] {
        let dir = pair(1.0);
        edit(&dir, "new", |row| match &*row["mode"] {
            "plain" => set("queued_percent", "40")(row),
            _ => scale(row, EVERY_CALL, factor),
        });
        let words = if code == 3 {
            "NEW ran beside other work"
        } else {
            "2.00 times slower"
        };
        dir.mrbench("compare base new").exits(code).prints(words);
    }
}

#[test]
fn a_side_without_the_fixed_layout_decides_nothing_in_its_own_favour() {
    for (side, factor, code) in [
        ("base", 1.0, 3),
        ("base", 1.3, 1),
        ("new", 1.5, 3),
        ("new", 3.0, 1),
    ] {
        let dir = pair(factor);
        dir.set_fact(side, "layout", "natural");
        dir.mrbench("compare base new --modes plain").exits(code);
    }
}

#[test]
fn the_lowest_figure_of_a_boot_counts_and_the_median_of_the_boots() {
    for (boots, ratio, code) in [(["a"; 3], 1.0, 0), (["a", "b", "c"], 1.3, 1)] {
        let dir = Scratch::new();
        for (run, (boot, factor)) in boots.into_iter().zip([1.0, 1.3, 1.4]).enumerate() {
            copy(&dir, &format!("base/{run}"), 1.0, &[("boot_id", boot)]);
            copy(&dir, &format!("new/{run}"), factor, &[("boot_id", boot)]);
        }
        let found = dir
            .mrbench("compare base new --format json")
            .exits(code)
            .json();
        assert_eq!(found["bands"][0]["ratio"], ratio);
        let screen = dir
            .mrbench_in_80_columns("compare base new")
            .prints("1.000 to 1.400");
        assert_eq!(screen.out.contains("3 boots against 3"), code == 1);
    }
}

#[test]
fn a_run_that_is_far_slower_is_never_outvoted_unless_it_waited() {
    for slow_runs in [1, 2] {
        let dir = Scratch::new();
        copy(&dir, "base", 1.0, &[]);
        for run in 0..3 {
            let (factor, spread) = if run < slow_runs {
                (10.0, "1.11")
            } else {
                (1.0, "1")
            };
            copy(
                &dir,
                &format!("new/{run}"),
                factor,
                &[("control_spread", spread)],
            );
        }
        copy(&dir, "new/later", 1.0, &[("repeat", "true")]);
        dir.mrbench("compare base new")
            .exits(3)
            .prints("One of NEW's runs was about 10 times slower");
        (0..slow_runs)
            .for_each(|run| edit(&dir, &format!("new/{run}"), set("queued_percent", "90")));
        dir.mrbench("compare base new").exits(0);
    }
}

#[test]
fn a_file_of_means_is_set_against_means_alone() {
    let dir = Scratch::new();
    let header = "size_bytes,mode,mean_ns";
    dir.write(
        "base.csv",
        format!("{header},median_ns\n4096,plain,900,100\n"),
    );
    dir.write("new.csv", format!("{header}\n4096,plain,900\n"));
    dir.mrbench("compare base.csv new.csv").exits(0);
}

#[test]
fn a_killed_run_in_base_hides_nothing() {
    let dir = Scratch::new();
    let killed = [
        ("complete", "false"),
        ("pacing_ns", ""),
        ("control_spread", ""),
    ];
    copy(&dir, "base/killed", 1.6, &killed);
    copy(&dir, "new", 1.4, &[]);
    dir.mrbench("compare base new")
        .exits(3)
        .prints("BASE was killed");
    copy(&dir, "base/whole", 1.0, &[("control_spread", "1.11")]);
    dir.mrbench("compare base new").exits(1);
}

#[test]
fn what_one_run_lacks_counts_against_new_and_does_not_blind_base() {
    let of_contiguous = |status: &'static str| {
        move |row: &mut Row| {
            if row["mode"] == "contiguous" {
                set("status", status)(row)
            }
        }
    };
    let dir = Scratch::new();
    for (side, boot) in iproduct!(["base", "new"], ["a", "b"]) {
        copy(&dir, &format!("{side}/{boot}"), 1.0, &[("boot_id", boot)]);
    }
    edit(&dir, "new/b", of_contiguous("unsupported"));
    dir.mrbench("compare base new")
        .exits(1)
        .prints("ok in BASE, unsupported in NEW");

    edit(&dir, "base/b", of_contiguous("failed"));
    dir.mrbench("compare base new/a").exits(0);
    edit(&dir, "new/a", |row| {
        if row["mode"] == "contiguous" {
            scale(row, EVERY_CALL, 10.0)
        }
    });
    dir.mrbench("compare base new/a")
        .exits(1)
        .prints("10.0 times slower");
}

#[test]
fn an_older_run_gets_its_best_round_from_its_samples() {
    let dir = Scratch::new();
    let side = |factor| Synthetic {
        factor,
        ..Synthetic::default()
    };
    side(|_| 1.0).write(&dir, "base");
    side(|_| 1.1).write(&dir, "new");
    dir.mrbench("compare base new").exits(1);
    // Without a best round, only a rise that cannot pass is a regression.
    std::fs::remove_file(dir.path("new/samples.csv")).unwrap();
    dir.mrbench("compare base new").exits(0);
}

#[test]
fn the_counts_of_window_binds_are_not_judged() {
    let (dir, run) = (Scratch::new(), format!("{ROOT}/results/recorded/windows"));
    dir.copy_run(run.as_ref(), "base", |_| {});
    for (op, code) in [("bind-1", 0), ("invalidate-2", 0), ("alloc-1", 1)] {
        dir.copy_run(run.as_ref(), "new", |row| {
            if row["op"] == op {
                scale(row, EVERY_CALL, 1.5)
            }
        });
        dir.mrbench("compare base new").exits(code);
    }
    dir.mrbench("compare base new --ops bind-1").exits(2);
}

#[test]
fn a_pass_fits_in_twenty_lines_and_gives_no_advice() {
    let dir = Scratch::new();
    for ((side, factor), boot) in iproduct!([("before", 1.0), ("after", 0.5)], ["a", "b", "c"]) {
        let run = format!("{side}/{boot}");
        let keys = [
            "firmware",
            "driver_version",
            "kernel_build",
            "libibverbs",
            "governor",
            "board",
        ];
        let value = format!("{side}-28.39.1002");
        copy(&dir, &run, factor, &keys.map(|key| (key, value.as_str())));
        dir.set_fact(&run, "boot_id", &run);
        // A NIC has a third mode.
        edit(&dir, &run, |row| {
            if row["mode"] == "odp" {
                row.clear()
            }
        });
        let summary = dir.read(&format!("{run}/summary.csv"));
        let odp = summary
            .split_inclusive('\n')
            .filter_map(|it| it.strip_prefix("sweep,plain,"));
        let odp: String = odp.map(|rest| format!("sweep,odp,{rest}")).collect();
        dir.write(&format!("{run}/summary.csv"), summary.clone() + &odp);
    }
    let done = dir.mrbench_in_80_columns("compare before after").exits(0);
    let done = done
        .prints("odp dereg")
        .prints("range")
        .prints("What else differed: ");
    assert!(
        done.out.lines().count() <= 20 && !done.out.contains("Measure"),
        "{}",
        done.out
    );
}
