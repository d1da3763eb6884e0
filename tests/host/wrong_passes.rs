//! Faults that a gate must not pass, each made by editing copies of recorded runs.

use crate::common::*;
use std::path::PathBuf;

/// `base` and `new` are the same `count` sweeps, but for `edit`.
fn edited(count: usize, edit: impl Fn(&mut Row)) -> Scratch {
    let (dir, runs) = (Scratch::new(), &sweeps()[..count]);
    dir.copy_runs(runs, "base", |_| {});
    dir.copy_runs(runs, "new", edit);
    dir
}

fn released(run: &str) -> PathBuf {
    format!("{ROOT}/tests/released/format-1/{run}").into()
}

fn counted() -> PathBuf {
    format!("{ROOT}/results/recorded/kernels/6.1.0-59-amd64").into()
}

fn is_plain_reg(row: &Row) -> bool {
    row["mode"] == "plain" && row["op"] == "reg"
}

#[test]
fn a_regression_that_spares_the_fastest_call_is_found_and_named() {
    for (columns, factor, words) in [
        (&["mean_ns"][..], 4.6, "(the mean)"),
        (&["median_ns"], 4.0, "4.00 times slower\n"),
        (&["p99_ns"], 10.0, "(the 99th percentile)"),
        (&["first_ns"], 50.0, "(the first call)"),
    ] {
        for runs in [1, 3] {
            edited(runs, |row| scale(row, columns, factor))
                .mrbench("compare base new")
                .exits(1)
                .prints(words);
        }
    }
}

#[test]
fn one_stall_in_one_run_is_too_noisy_and_no_regression() {
    let stalled = |row: &mut Row| {
        if is_plain_reg(row) && row["size_bytes"] == "4194304" {
            scale(row, &["mean_ns", "p99_ns", "first_ns"], 2000.0)
        }
    };
    // The stall is large enough to carry the mean of its whole band.
    edited(1, stalled).mrbench("compare base new").exits(3);
    edited(3, stalled).mrbench("compare base new").exits(1);
    job(3, stalled)
        .mrbench("fleet job")
        .exits(3)
        .prints("Looks slower");

    // With no other size to confirm it, it must not slip through a fleet.
    let one_size = |row: &mut Row| {
        stalled(row);
        if row["size_bytes"] != "4194304" {
            row.clear()
        }
    };
    assert_eq!(flagged(&job(3, one_size), ""), ["job/odd"]);
}

#[test]
fn what_a_busy_host_may_have_hidden_or_caused_is_too_noisy() {
    // The control loop's time on each side, then how much slower NEW's calls are.
    for ([base, new], factor, code) in [
        ([130, 100], 1.0, 3),
        ([130, 100], 1.3, 1),
        ([100, 130], 1.0, 0),
        ([100, 130], 1.1, 3),
        ([100, 130], 1.2, 3),
        ([100, 130], 1.7, 3),
        // The control loop explains nothing past the widest limit.
        ([100, 130], 2.0, 1),
        ([100, 130], 4.0, 1),
        // Turbo steps that both sides meet alike hide nothing.
        ([110, 110], 1.0, 0),
        ([110, 110], 1.1, 1),
    ] {
        let dir = edited(3, |row| scale(row, EVERY_CALL, factor));
        for ((side, ns), run) in itertools::iproduct!([("base", base), ("new", new)], 0..3) {
            dir.set_fact(&format!("{side}/{run}"), "pacing_ns", ns);
        }
        let done = dir.mrbench("compare base new").exits(code);
        if code == 3 {
            done.prints("The host was busy");
        }
    }
}

/// Makes every call slower at the sizes over so many MiB.
fn above(mebibytes: f64, factor: f64) -> impl Fn(&mut Row) {
    move |row| {
        if number(row, "size_bytes") > mebibytes * 1048576.0 {
            scale(row, EVERY_CALL, factor)
        }
    }
}

#[test]
fn a_rise_of_the_largest_sizes_alone_is_a_regression() {
    for (size, factor) in [(32.0, 1.12), (32.0, 1.5), (32.0, 2.2), (1.0, 1.12)] {
        let dir = edited(3, above(size, factor));
        dir.mrbench("compare base new").exits(1);
    }
    let (dir, sweeps) = (Scratch::new(), sweeps());
    dir.copy_runs(&sweeps[3..12], "nights/before", |_| {});
    dir.copy_runs(&sweeps[12..], "nights/after", above(32.0, 1.5));
    dir.mrbench("history nights")
        .exits(1)
        .prints("64 MiB to 1 GiB");
}

#[test]
fn one_size_that_is_sixty_percent_slower_never_passes() {
    for (runs, size) in itertools::iproduct!([1, 3], ["1", "4096", "1048576", "1073741824"]) {
        let slower = |row: &mut Row| {
            if is_plain_reg(row) && row["size_bytes"] == size {
                scale(row, EVERY_CALL, 1.6)
            }
        };
        assert!(matches!(
            edited(runs, slower).mrbench("compare base new").code,
            1 | 3
        ));
    }
}

#[test]
fn what_a_verdict_claims_to_catch_it_catches() {
    let sweeps = sweeps();
    for runs in [1, 3] {
        let dir = Scratch::new();
        dir.copy_runs(&sweeps[..runs], "base", |_| {});
        let with = |edit: &dyn Fn(&mut Row), later: &[PathBuf]| {
            dir.copy_runs(later, "new", edit);
            dir.mrbench("compare base new --format json")
        };
        let later = sweeps[6..]
            .chunks_exact(runs)
            .find(|later| with(&|_| {}, later).code == 0)
            .unwrap();
        let claims = with(&|_| {}, later).json()["catches_percent"].clone();
        let bands = [
            0..=4096,
            4097..=1 << 20,
            (1 << 20) + 1..=32 << 20,
            (32 << 20) + 1..=1 << 30,
        ];
        let cases = [("all_sizes", 0..=1 << 30)]
            .into_iter()
            .chain(bands.map(|sizes| ("one_band", sizes)));
        let cases = cases.chain(
            (0..=30)
                .step_by(3)
                .map(|power| ("one_size", 1u64 << power..=1 << power)),
        );
        for ((claim, sizes), mode, op) in
            itertools::iproduct!(cases, ["plain", "contiguous"], ["reg", "dereg"])
        {
            let factor = 1.001 + claims[claim].as_f64().unwrap() / 100.0;
            let slower = |row: &mut Row| {
                if row["mode"] == mode
                    && row["op"] == op
                    && sizes.contains(&(number(row, "size_bytes") as u64))
                {
                    scale(row, EVERY_CALL, factor);
                }
            };
            assert!(
                matches!(with(&slower, later).code, 1 | 3),
                "{claim} {mode} {op} {sizes:?}"
            );
        }
    }
}

#[test]
fn a_misspelt_mode_is_refused() {
    let dir = edited(1, |_| {});
    for modes in ["plain,contigous", "plain:contigous", "contigous:plain"] {
        dir.mrbench(&format!("compare base new --strict --modes {modes}"))
            .exits(2)
            .says("nothing to judge for --modes")
            .says("contigous");
    }
}

#[test]
fn a_run_without_its_record_fails_a_strict_gate() {
    let dir = edited(3, |_| {});
    std::fs::remove_file(dir.path("new/1/environment.csv")).unwrap();
    dir.mrbench("compare base new")
        .exits(0)
        .prints("no environment.csv");
    dir.mrbench("compare base new --strict").exits(1);
    dir.mrbench("compare base/1 new/1/summary.csv --strict")
        .exits(1);
}

/// Ten copies of one run, a night apart. `edit` is given the night, from 1.
fn nights(run: &std::path::Path, edit: impl Fn(u32, &mut Row)) -> Scratch {
    let dir = Scratch::new();
    for night in 1..=10 {
        let name = format!("nights/{night}");
        dir.copy_run(run, &name, |row| edit(night, row));
        dir.set_fact(&name, "time", format!("2026-01-{night:02}T02:00:00Z"));
        dir.set_fact(&name, "boot_id", &name);
    }
    dir
}

#[test]
fn a_kernel_that_slows_the_control_loop_too_is_a_regression() {
    let dir = nights(&sweeps()[0], |night, row| {
        if night > 4 {
            scale(row, EVERY_CALL, 2.0)
        }
    });
    for night in 1..=10 {
        dir.set_fact(
            &format!("nights/{night}"),
            "pacing_ns",
            if night > 4 { 8000 } else { 4000 },
        );
    }
    dir.mrbench("history nights")
        .exits(1)
        .prints("2.00 times slower")
        .prints("+100%");
}

#[test]
fn history_judges_what_its_newest_run_lacks_as_compare_does() {
    let whole = || nights(&sweeps()[0], |_, _| {});
    whole().mrbench("history nights --strict").exits(0);

    let incomplete = whole();
    incomplete.set_fact("nights/10", "complete", false);
    let lost_mode = nights(&sweeps()[0], |night, row| {
        if night == 10 && row["mode"] == "contiguous" {
            row.clear()
        }
    });
    for (dir, code, words) in [
        (incomplete, 3, "is incomplete"),
        (lost_mode, 0, "absent in NEW"),
    ] {
        dir.mrbench("history nights").exits(code).prints(words);
        dir.mrbench("history nights --strict").exits(1);
    }

    let dir = whole();
    std::fs::remove_file(dir.path("nights/10/summary.csv")).unwrap();
    dir.mrbench("history nights").exits(3).prints("Not used");
    dir.mrbench("history nights --strict").exits(1);
}

#[test]
fn history_sees_one_size_in_counted_runs() {
    for (from, code) in [(11, 0), (10, 3), (9, 1), (5, 1), (3, 1)] {
        let slower = |night, row: &mut Row| {
            if night >= from && is_plain_reg(row) && row["size_bytes"] == "4096" {
                scale(row, EVERY_CALL, 1.6)
            }
        };
        nights(&counted(), slower)
            .mrbench("history nights")
            .exits(code);
    }
}

/// The folders of the flagged hosts.
fn flagged(dir: &Scratch, flags: &str) -> Vec<String> {
    let done = dir.mrbench(&format!("fleet job --format json {flags}"));
    let json = done.json();
    let outliers = json["runs"]
        .as_array()
        .unwrap()
        .iter()
        .filter(|run| run["outlier"] == true);
    let folders: Vec<String> = outliers
        .map(|run| run["folder"].as_str().unwrap().into())
        .collect();
    done.exits(i32::from(!folders.is_empty()));
    folders
}

/// `count` good hosts, and the host `odd`.
fn job(count: usize, edit: impl Fn(&mut Row)) -> Scratch {
    let (dir, run) = (Scratch::new(), &sweeps()[0]);
    dir.copy_runs(&vec![run.clone(); count], "job", |_| {});
    dir.copy_run(run, "job/odd", edit);
    dir
}

#[test]
fn fleet_flags_whatever_compare_would() {
    let odd = ["job/odd"];
    assert_eq!(
        flagged(&job(1, |row| scale(row, EVERY_CALL, 47.0)), ""),
        odd
    );
    assert_eq!(flagged(&job(1, above(32.0, 1.5)), ""), odd);
    assert_eq!(
        flagged(&job(3, |row| scale(row, &["p99_ns"], 20.0)), ""),
        odd
    );
    assert!(
        flagged(
            &job(3, |row| if row["op"] == "copy" {
                scale(row, EVERY_CALL, 9.0)
            }),
            ""
        )
        .is_empty()
    );

    let killed = job(3, |row| {
        if row["mode"] == "contiguous" {
            row.clear()
        }
    });
    assert!(flagged(&killed, "").is_empty());
    killed.mrbench("fleet job").prints("lacks 62 measurements");
    assert_eq!(flagged(&killed, "--strict"), odd);
    killed.set_fact("job/odd", "complete", false);
    assert_eq!(flagged(&killed, ""), odd);

    let dir = Scratch::new();
    dir.copy_runs(&vec![released("ceiling"); 3], "job", |_| {});
    dir.copy_run(&released("ceiling-half"), "job/odd", |_| {});
    assert_eq!(flagged(&dir, ""), odd);
    dir.mrbench("fleet job")
        .prints("50% less can be registered");
}

#[test]
fn hosts_that_fell_back_are_flagged_even_if_they_are_most() {
    let dir = job(2, |row| drop(row.insert("device".into(), "mlx5_0".into())));
    dir.set_fact("job/odd", "device_kind", "nic");
    for host in ["job/0", "job/1"] {
        dir.set_fact(host, "device_choice", "fallback");
    }
    assert_eq!(flagged(&dir, ""), ["job/0", "job/1"]);
    dir.mrbench("fleet job").prints("other hosts have mlx5_0");
}

#[test]
fn a_link_to_a_run_does_not_count_twice() {
    let dir = job(1, |row| scale(row, EVERY_CALL, 9.0));
    std::os::unix::fs::symlink("odd", dir.path("job/latest")).unwrap();
    assert_eq!(flagged(&dir, ""), ["job/odd"]);
    dir.mrbench("fleet job job/latest").prints("1 of 2 runs");
    dir.mrbench("fleet job/odd job/latest")
        .exits(2)
        .says("at least 2 runs");
}

#[test]
fn in_a_folder_of_two_runs_the_earlier_is_base() {
    let (dir, sweeps) = (Scratch::new(), sweeps());
    dir.copy_run(&sweeps[0], "runs/before", |_| {});
    dir.mrbench("compare runs").exits(2).says("it holds 1");
    dir.copy_run(&sweeps[1], "runs/after", |row| scale(row, EVERY_CALL, 3.0));
    dir.mrbench("compare runs").exits(1).prints("BASE before");
    dir.copy_run(&sweeps[0], "runs/after", |_| {});
    dir.mrbench("compare runs")
        .exits(2)
        .says("which of its runs came first");
}

#[test]
fn a_library_that_has_moved_to_a_lesser_device_does_not_pass() {
    let dir = Scratch::new();
    for (run, device, kind) in [
        ("base", "mlx5_0", "library-on-nic"),
        ("new", "rxe0", "library-on-software"),
    ] {
        dir.copy_run(&sweeps()[0], run, |row| {
            drop(row.insert("device".into(), "ucx".into()))
        });
        dir.set_fact(run, "underlying_device", device);
        dir.set_fact(run, "device_kind", kind);
    }
    dir.mrbench("compare base new")
        .exits(1)
        .prints("mlx5_0 is gone");
}

#[test]
fn counts_obey_a_rule_out_that_is_below_the_threshold() {
    let dir = Scratch::new();
    let counted = std::path::Path::new(ROOT).join("results/recorded/explain/6.1.0-59-amd64");
    dir.copy_run(&counted, "base", |_| {});
    dir.copy_run(&counted, "new", |row| scale(row, EVERY_CALL, 1.04));
    dir.mrbench("compare base new").exits(0);
    dir.mrbench("compare base new --rule-out 2").exits(3);
}

#[test]
fn one_unlucky_counted_call_is_ignored_and_a_slow_first_call_at_every_size_is_not() {
    let dir = Scratch::new();
    dir.copy_run(&counted(), "base", |_| {});
    dir.copy_run(&counted(), "all", |row| scale(row, &["first_ns"], 10.0));
    dir.copy_run(&counted(), "one", |row| {
        if row["size_bytes"] == "4096" {
            scale(row, &["first_ns", "p99_ns"], 10.0);
        }
    });
    dir.mrbench("compare base one --threshold 2").exits(0);
    dir.mrbench("compare base all")
        .exits(1)
        .prints("(the first call)");
}

#[test]
fn one_run_of_an_old_boot_among_the_new_ones_does_not_make_a_pass() {
    let dir = edited(3, |row| scale(row, EVERY_CALL, 1.3));
    dir.copy_run(&sweeps()[0], "new/old", |_| {});
    dir.set_fact("new/old", "boot_id", "old");
    dir.mrbench("compare base new").exits(1);
}

#[test]
fn a_mode_that_only_some_runs_have_is_mentioned() {
    let dir = edited(2, |_| {});
    dir.copy_run(&sweeps()[2], "new/last", |row| {
        if row["mode"] == "contiguous" {
            row.clear();
        }
    });
    dir.mrbench("compare base new")
        .prints("only some of NEW's runs measured contiguous");
}
