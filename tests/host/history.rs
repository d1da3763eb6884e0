//! Nightly runs whose true course is known.

use crate::common::*;

fn slower(size: u64) -> f64 {
    if size > 1 << 20 { 1.2 } else { 1.0 }
}

/// Runs of the nights of January. Their names are in no order.
fn nights(count: u32, night: impl Fn(u32) -> Synthetic) -> Scratch {
    let dir = Scratch::new();
    for day in 1..=count {
        let run = night(day);
        run.write(&dir, &name(day));
        dir.set_fact(&name(day), "time", format!("2026-01-{day:02}T02:00:00Z"));
    }
    dir
}

fn name(day: u32) -> String {
    format!("nights/{}", day * 7 % 31)
}

fn usual() -> Synthetic {
    Synthetic {
        rounds: 1,
        ..Synthetic::default()
    }
}

#[test]
fn a_step_is_found_with_what_changed_there() {
    let dir = nights(30, |day| match day {
        ..8 => Synthetic {
            environment: "firmware,1.0\ngovernor,powersave\n",
            ..usual()
        },
        8..20 => Synthetic {
            environment: "firmware,1.0\ngovernor,performance\n",
            ..usual()
        },
        _ => Synthetic {
            environment: "firmware,<b>2\ngovernor,performance\n",
            factor: slower,
            ..usual()
        },
    });
    dir.mrbench("history nights -o page.html")
        .exits(1)
        .prints("the newest run shows a regression")
        .prints("test0, native clock: 30 runs, 2026-01-01 to 2026-01-30")
        .prints(
            "The cost changed at run 20 (16, 2026-01-20 02:00 UTC):\n  plain reg, 2 MiB to 1 GiB: ",
        )
        .prints("firmware changed from 1.0 to <b>2")
        .prints("2026-01-08 02:00 UTC): governor changed from powersave to performance");
    let page = dir.read("page.html");
    assert!(page.contains("<svg") && page.contains("&lt;b&gt;2") && !page.contains("<b>"));

    let json = dir.mrbench("history nights --format json").json();
    let points = json["series"][0]["change_points"].as_array().unwrap();
    assert_eq!(
        (points.len(), points[0]["folder"].as_str().unwrap()),
        (1, name(20).as_str())
    );
    assert_eq!(points[0]["environment_changes"][0]["key"], "firmware");
    assert!((points[0]["steps"][0]["ratio"].as_f64().unwrap() - 1.2).abs() < 0.02);
    dir.mrbench("history nights --threshold 30").exits(0);
    dir.mrbench("history nights --since 2026-01-20")
        .exits(0)
        .prints("11 runs");
}

#[test]
fn a_regression_that_has_been_fixed_is_history() {
    let dir = nights(30, |day| match day {
        10..20 => Synthetic {
            factor: slower,
            ..usual()
        },
        _ => usual(),
    });
    let done = dir.mrbench("history nights").exits(0).prints("% faster");
    assert_eq!(done.out.matches("The cost changed").count(), 2);
}

#[test]
fn one_slow_night_is_no_step_and_hides_none() {
    let host = |day| if day == 9 { 1.4 } else { 1.0 };
    nights(30, |day| Synthetic {
        host: host(day),
        ..usual()
    })
    .mrbench("history nights")
    .exits(0)
    .prints("no lasting change");
    nights(30, |day| Synthetic {
        host: host(day),
        factor: if day > 24 { slower } else { |_| 1.0 },
        ..usual()
    })
    .mrbench("history nights")
    .exits(1)
    .prints("changed at run 25");
}

#[test]
fn the_newest_run_alone_can_be_a_regression() {
    let last = |count, factor| {
        nights(count, move |day| {
            if day == count {
                Synthetic { factor, ..usual() }
            } else {
                usual()
            }
        })
    };
    last(10, slower).mrbench("history nights").exits(1);
    last(10, |_| 0.0)
        .mrbench("history nights")
        .exits(1)
        .prints("failed in NEW (ENOMEM)");
    last(3, slower)
        .mrbench("history nights")
        .exits(1)
        .prints("compares run 3 (NEW) with runs 1 to 2");

    let dir = nights(10, |_| Synthetic {
        environment: "device_choice,fallback\n",
        ..usual()
    });
    dir.edit(&format!("{}/summary.csv", name(10)), "test0", "io_uring");
    dir.mrbench("history nights")
        .exits(1)
        .prints("the device is gone");
}

#[test]
fn a_damaged_folder_is_named_and_passes_nothing_if_it_is_the_newest() {
    let dir = nights(10, |_| usual());
    dir.write("nights/zz/summary.csv", "nonsense");
    let written_at = |seconds| {
        let time = std::time::UNIX_EPOCH + std::time::Duration::from_secs(seconds);
        std::fs::File::open(dir.path("nights/zz"))
            .unwrap()
            .set_modified(time)
            .unwrap();
    };
    written_at(1 << 32);
    dir.mrbench("history nights")
        .exits(3)
        .prints("Not used: nights/zz");
    written_at(1);
    dir.mrbench("history nights")
        .exits(0)
        .prints("Not used: nights/zz");
}

#[test]
fn refusals() {
    let dir = nights(1, |_| usual());
    dir.mrbench("history nights")
        .exits(2)
        .says("at least 2 runs");
    dir.mrbench("history nights -o page.pdf")
        .exits(2)
        .says(".html");
    dir.mrbench("history nights --since yesterday")
        .exits(2)
        .says("YYYY-MM-DD");
}
