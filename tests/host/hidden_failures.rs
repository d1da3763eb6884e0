//! Exit 0 never hides a failure, a loss or a mistake.

use crate::common::*;

fn mark(row: &mut Row, status: &str) {
    if row["mode"] == "plain" && row["workload"] == "sweep" {
        row.insert("status".into(), status.into());
        row.insert("note".into(), "ENOMEM: this process may lock 64 KiB".into());
    }
}

fn edit(dir: &Scratch, run: &str, change: impl Fn(&mut Row)) {
    dir.copy_run(&dir.path(run), run, change);
}

/// The hosts `n1` to `n5` in `job`, with one sweep's figures times their factor.
fn job(factors: [f64; 5]) -> Scratch {
    let dir = Scratch::new();
    for (factor, number) in factors.into_iter().zip(1..) {
        dir.copy_as_host(&sweeps()[0], "job", &format!("n{number}"), factor);
    }
    dir
}

#[test]
fn fleet_names_the_hosts_that_failed_however_many_they_are() {
    for (count, status) in [(3, "failed"), (5, "failed"), (3, "unsupported")] {
        let dir = job([1.0; 5]);
        (1..=count)
            .for_each(|number| edit(&dir, &format!("job/n{number}"), |row| mark(row, status)));
        dir.mrbench("fleet job")
            .exits(1)
            .prints(&format!("n[1-{count}]\n"))
            .prints("may lock 64 KiB");
    }
    let dir = job([1.0; 5]);
    for number in 1..=5 {
        edit(&dir, &format!("job/n{number}"), |row| {
            drop(row.insert("status".into(), "failed".into()))
        });
    }
    dir.mrbench("fleet job").exits(1).prints("n[1-5]");
}

#[test]
fn fleet_flags_a_host_that_is_slow_at_one_size() {
    let dir = job([1.0; 5]);
    edit(&dir, "job/n2", |row| {
        if row["size_bytes"] == "1073741824" {
            scale(row, EVERY_CALL, 4.0)
        }
    });
    dir.mrbench("fleet job").exits(1).prints("n2 (job/n2)");
}

#[test]
fn fleet_sees_two_groups_when_most_hosts_are_slow() {
    let dir = job([1.0, 1.0, 10.0, 10.0, 10.0]);
    dir.mrbench("fleet job")
        .exits(1)
        .prints("Nothing that is recorded tells");
    (3..=5).for_each(|number| dir.set_fact(&format!("job/n{number}"), "iommu", "DMA"));
    dir.mrbench("fleet job")
        .exits(1)
        .prints("There are two groups. Faster: n[1-2]. Slower: n[3-5].")
        .prints("iommu is off on the faster hosts, and DMA on the slower");
    dir.mrbench("fleet job --format csv")
        .exits(1)
        .says("two groups");
    for number in 3..=5 {
        edit(&dir, &format!("job/n{number}"), |row| {
            row.insert("queued_percent".into(), "40".into());
        });
    }
    dir.mrbench("fleet job")
        .exits(3)
        .prints("The hosts may be in two groups")
        .prints("--runs 3");
}

fn night(day: u32) -> String {
    format!("nights/2026-01-{day:02}")
}

/// One sweep for each night of January up to `last`, in a boot of its own. `change` is given the day.
fn nights(last: u32, change: impl Fn(u32, &mut Row)) -> Scratch {
    let dir = Scratch::new();
    for day in 1..=last {
        dir.copy_run(&sweeps()[0], &night(day), |row| change(day, row));
        dir.set_fact(&night(day), "time", format!("2026-01-{day:02}T02:00:00Z"));
        dir.set_fact(&night(day), "boot_id", day);
    }
    dir
}

fn slower_from(first: u32, factor: f64) -> impl Fn(u32, &mut Row) {
    move |day, row| scale(row, EVERY_CALL, if day >= first { factor } else { 1.0 })
}

#[test]
fn a_regression_of_a_mode_that_came_later_lasts_until_it_is_fixed() {
    let faults: [fn(&mut Row); 2] = [|row| scale(row, EVERY_CALL, 3.0), |row| mark(row, "failed")];
    for (fault, (last, code)) in itertools::iproduct!(faults, [(23, 1), (27, 0)]) {
        let dir = nights(last, |day, row| match day {
            _ if row["mode"] != "plain" => {}
            ..9 => row.clear(),
            15..24 => fault(row),
            _ => {}
        });
        dir.mrbench("history nights").exits(code);
    }
    // A failure that the history began with is no change.
    nights(12, |_, row| mark(row, "failed"))
        .mrbench("history nights")
        .exits(0)
        .prints("measurements failed, such as");
}

#[test]
fn a_second_nic_that_stops_prevents_a_pass() {
    let dir = nights(8, |_, row| {
        drop(row.insert("device".into(), "mlx5_0".into()))
    });
    let add = |day| {
        let second = format!("{}-b", night(day));
        dir.copy_run(&dir.path(&night(day)), &second, |row| {
            row.insert("device".into(), "mlx5_1".into());
        });
    };
    (1..=7).for_each(add);
    dir.mrbench("history nights")
        .exits(3)
        .prints("mlx5_1, it has no run from the newest night");
    dir.mrbench("history nights --strict").exits(1);
    add(8);
    dir.mrbench("history nights --strict").exits(0);
}

#[test]
fn a_run_with_a_wrong_clock_is_named_and_prevents_a_pass() {
    for (day, time, words, code) in [
        (10, "1970-01-01T00:03:00Z", "a clock that was not set", 3),
        (4, "2136-01-01T00:00:00Z", "is in the future", 1),
        (
            10,
            "2026-01-05T12:00:00Z",
            "disagrees with the date in its name, 2026-01-10",
            3,
        ),
    ] {
        let dir = nights(10, slower_from(10, 3.0));
        dir.set_fact(&night(day), "time", time);
        dir.mrbench("history nights")
            .exits(code)
            .prints(&format!("the time of {}, {time}", night(day)))
            .prints(words);
    }
    let dir = nights(10, |_, _| {});
    dir.set_fact(&night(2), "time", "2136-01-01T00:00:00Z");
    dir.mrbench("history nights").exits(3);
    dir.mrbench("history nights --since 2026-01-03").exits(0);
}

#[test]
fn a_nic_that_is_renamed_keeps_its_history() {
    for (factor, code) in [(5.0, 1), (1.0, 0)] {
        let dir = nights(12, |day, row| {
            slower_from(10, factor)(day, row);
            row.insert(
                "device".into(),
                if day < 10 { "mlx5_0" } else { "ibp1s0" }.into(),
            );
        });
        for day in 1..=12 {
            dir.set_fact(&night(day), "device_kind", "nic");
            dir.set_fact(&night(day), "device_choice", "default");
        }
        dir.mrbench("history nights").exits(code).prints("12 runs");
    }
}

#[test]
fn history_follows_each_host_unless_the_name_changes_every_night() {
    let dir = nights(10, slower_from(10, 1.3));
    (1..=10).for_each(|day| dir.set_fact(&night(day), "host", format!("runner-{day}")));
    dir.mrbench("history nights").exits(1).prints("10 runs");

    let jobs = |factor: fn(u32) -> f64| {
        let dir = Scratch::new();
        for (day, number) in itertools::iproduct!(1..=2, 1..=5) {
            // The hosts differ far more than any of them changes.
            let factor = f64::from(number) * if day == 2 { factor(number) } else { 1.0 };
            let run = dir.copy_as_host(&sweeps()[0], &night(day), &format!("n{number}"), factor);
            dir.set_fact(&run, "time", format!("2026-01-0{day}T0{number}:00:00Z"));
            dir.set_fact(&run, "firmware", day);
        }
        dir
    };
    let done = jobs(|_| 1.3)
        .mrbench("history nights")
        .exits(1)
        .prints("regression: n[1-5]");
    assert!(
        !done
            .prints("firmware changed from 1 to 2")
            .out
            .contains("left the cost as it was")
    );
    jobs(|number| if number == 1 { 1.3 } else { 1.0 })
        .mrbench("history nights")
        .exits(1)
        .prints("  regression: n1\n  no regression: n[2-5]");

    let dir = jobs(|_| 1.0);
    dir.copy_runs(
        &runs_in(dir.path(&night(1)).to_str().unwrap()),
        "job",
        |_| {},
    );
    dir.set_fact("job/1", "time", "2026-01-01T01:00:05Z");
    dir.mrbench("history job").exits(2).says("mrbench fleet");
    dir.copy_as_host(&dir.path(&format!("{}/n1", night(2))), &night(2), "n6", 1.0);
    dir.mrbench("history nights --strict")
        .exits(0)
        .prints("new, so not judged: n6");
    std::fs::remove_dir_all(dir.path(&format!("{}/n3", night(2)))).unwrap();
    dir.mrbench("history nights")
        .exits(3)
        .prints("n3, it has no run from the newest night");
    dir.mrbench("history nights --strict").exits(1);
}

fn pair() -> Scratch {
    let dir = Scratch::new();
    ["base", "new"]
        .iter()
        .for_each(|run| dir.copy_run(&sweeps()[0], run, |_| {}));
    dir
}

#[test]
fn no_run_is_on_both_sides() {
    let dir = Scratch::new();
    for (run, factor) in [("runs/old", 1.0), ("runs/new", 1.2)] {
        dir.copy_run(&sweeps()[0], run, |row| scale(row, EVERY_CALL, factor));
        dir.set_fact(run, "boot_id", run);
    }
    std::os::unix::fs::symlink("runs/new", dir.path("latest")).unwrap();
    for sides in [
        "runs runs/new",
        "runs latest",
        "runs runs/new/summary.csv",
        "runs/old runs",
    ] {
        let json = dir
            .mrbench(&format!("compare {sides} --format json"))
            .exits(1)
            .json();
        assert!(
            json["base"]["runs"] == 1 && json["new"]["runs"] == 1,
            "{sides}"
        );
    }
}

#[test]
fn a_new_failure_is_a_regression_whatever_base_had() {
    let dir = pair();
    edit(&dir, "new", |row| mark(row, "failed"));
    for (status, code) in [("unsupported", 1), ("failed", 0)] {
        edit(&dir, "base", |row| mark(row, status));
        dir.mrbench("compare base new")
            .exits(code)
            .prints(&format!("{status} in BASE, failed in NEW"));
    }
    edit(&dir, "base", |row| {
        if row["mode"] == "plain" {
            row.clear()
        }
    });
    dir.mrbench("compare base new")
        .exits(1)
        .prints("absent in BASE, failed in NEW");
}

#[test]
fn runs_that_measured_different_things_get_the_table_and_no_pass() {
    for (key, [base, new], code) in [
        ("option.cold", ["true", "false"], 3),
        ("option.script", ["s01", "s02"], 3),
        ("option.cpu", ["", "1"], 0),
    ] {
        let dir = pair();
        dir.set_fact("base", key, base);
        dir.set_fact("new", key, new);
        dir.mrbench("compare base new")
            .exits(code)
            .prints("NEW / BASE")
            .prints("measured different things");
        // The same holds among the runs of one side.
        dir.copy_run(&dir.path("new"), "mixed/1", |_| {});
        dir.copy_run(&dir.path("base"), "mixed/2", |_| {});
        dir.mrbench("compare mixed new").exits(code);
    }
}

#[test]
fn a_summary_that_was_cut_at_the_end_of_a_line_is_incomplete() {
    let dir = Scratch::with_released_runs();
    dir.mrbench("-q -d io_uring -s 4K..64K --rounds 2 -o fresh")
        .exits(0);
    dir.mark_quiet("fresh");
    // An older run does not record its rows, but its samples show them.
    for run in ["fresh", "sweep-a"] {
        for file in ["summary.csv", "environment.csv", "samples.csv"] {
            dir.write(&format!("cut/{file}"), dir.read(&format!("{run}/{file}")));
        }
        dir.mrbench(&format!("compare {run} cut")).exits(0);
        let summary = dir.read("cut/summary.csv");
        dir.write(
            "cut/summary.csv",
            summary.split_inclusive('\n').take(5).collect::<String>(),
        );
        dir.mrbench(&format!("compare {run} cut"))
            .exits(3)
            .prints("NEW is incomplete")
            .says("rows");
        dir.mrbench(&format!("compare {run} cut --strict")).exits(1);
        dir.mrbench(&format!("compare cut {run}"))
            .exits(3)
            .prints("BASE is incomplete");
    }
}

#[test]
fn a_record_from_a_german_spreadsheet_means_the_same_or_is_refused() {
    let dir = pair();
    for (key, value) in [("pacing_ns", "12345"), ("control_spread", "1.6")] {
        dir.set_fact("base", key, value);
    }
    let outputs = || {
        ["table", "mail"].map(|it| {
            dir.mrbench(&format!("compare base new --format {it}"))
                .exits(3)
                .out
        })
    };
    let clean = outputs();
    let german = dir
        .read("base/environment.csv")
        .replace(',', ";")
        .replace(";false", ";FALSCH")
        .replace(";true", ";WAHR");
    dir.write(
        "base/environment.csv",
        german
            .replace(";12345", ";12.345")
            .replace(";1.6\n", ";1,6\n"),
    );
    assert_eq!(outputs(), clean);
    for key in [
        "pacing_ns",
        "control_spread",
        "time",
        "complete",
        "series_runs",
        "device_choice",
    ] {
        dir.copy_run(&sweeps()[0], "base", |_| {});
        dir.set_fact("base", key, "1. Jun");
        dir.mrbench("compare base new")
            .exits(2)
            .says("base/environment.csv, line")
            .says(key);
    }
}

#[test]
fn a_sweep_that_cannot_save_exits_2_and_blocks_no_later_one() {
    let dir = Scratch::new();
    let sweep = "-q -d io_uring -s 4K --rounds 1 -o run --force";
    let without_room = || {
        let line = format!("trap '' XFSZ; ulimit -f 0; exec \"$0\" {sweep}");
        Done::of(dir.command("sh").args(["-c", &line, MRBENCH]))
            .exits(2)
            .says("cannot write")
    };
    without_room();
    dir.mrbench(sweep).exits(0);
    let earlier = dir.read("run/summary.csv");
    without_room().says("the earlier run is kept");
    assert_eq!(dir.read("run/summary.csv"), earlier);
}

#[test]
fn a_stored_value_cannot_start_a_line_or_drive_the_terminal() {
    let (dir, hostile) = (job([1.0; 5]), "x\n::error::y\u{1b}[2J");
    for number in 1..=5 {
        let run = format!("job/n{number}");
        for (key, value) in [("job", hostile), ("job_ranks", "9"), ("label", hostile)] {
            dir.set_fact(&run, key, format!("\"{value}\""));
        }
        edit(&dir, &run, |row| {
            drop(row.insert("kernel".into(), hostile.into()))
        });
    }
    dir.set_fact("job/n1", "option.access", format!("\"{hostile}\""));
    for command in ["fleet job", "compare job/n1 job/n2", "compare job job"] {
        let done = dir.mrbench(&format!("{command} --format csv"));
        let all = done.out + &done.err;
        assert!(
            all.contains("::error") && !all.contains("\n::") && !all.contains('\u{1b}'),
            "{all}"
        );
    }
}
