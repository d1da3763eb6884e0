//! A cluster before and after an update: each host against itself.

use crate::common::*;
use itertools::Itertools;
use serde_json::Value;

/// `before` and `after` have the hosts `n1` to `n6`, with one sweep's figures. `after` has new firmware.
fn cluster(factor: impl Fn(usize) -> f64) -> Scratch {
    let (dir, run) = (Scratch::new(), &sweeps()[0]);
    for number in 1..=6 {
        for (side, factor, firmware) in
            [("before", 1.0, "28.39"), ("after", factor(number), "28.41")]
        {
            let folder = dir.copy_as_host(run, side, &format!("n{number}"), factor);
            dir.set_fact(&folder, "firmware", firmware);
        }
    }
    dir
}

fn hosts_that_are(json: &Value, outcome: &str) -> Vec<String> {
    let hosts = json["hosts"].as_array().unwrap().iter();
    let hosts = hosts.filter(|host| host["outcome"] == outcome);
    hosts
        .map(|host| host["host"].as_str().unwrap().into())
        .collect()
}

#[test]
fn one_slow_host_is_the_verdict_in_every_format() {
    cluster(|_| 1.0)
        .mrbench("compare before after --strict")
        .exits(0);
    let dir = cluster(|number| if number == 4 { 3.0 } else { 1.0 });
    let done = dir.mrbench_in_80_columns("compare before after").exits(1);
    assert!(done.out.lines().count() <= 15, "{}", done.out);
    done.prints("of 6 hosts: 1 regression, 5 no regression\n  n4: ")
        .prints("n[1-3,5-6]  no regression  firmware 28.39 ->");
    for format in ["markdown", "mail"] {
        dir.mrbench(&format!("compare before after --format {format}"))
            .exits(1)
            .prints("n4: ")
            .prints("3.00 times slower");
    }
    let json = dir
        .mrbench("compare before after --format json")
        .exits(1)
        .json();
    assert_eq!(hosts_that_are(&json, "regression"), ["n4"]);
    assert_eq!(
        json["hosts"][0]["environment_differences"][0]["new"],
        "28.41"
    );
    let done = dir
        .mrbench("compare before after --format csv")
        .exits(1)
        .says("n4: ");
    dir.write("cells.csv", done.out);
    let cells = dir.table("cells.csv");
    let slower = cells.iter().filter(|row| row["call"] == "slower");
    assert_eq!(slower.map(|row| &row["host"]).dedup().collect_vec(), ["n4"]);
    assert_eq!(cells.iter().map(|row| &row["host"]).unique().count(), 6);

    dir.mrbench("report before after --out page.html").exits(0);
    let page = dir.read("page.html");
    assert!(page.contains("Verdict: regression") && page.contains("<h2>n4: regression</h2>"));
    assert!(
        (1..=6).all(|number| page.contains(&format!(", n{number}: "))),
        "a host has no marker"
    );
    dir.mrbench("compare before after --ops dereg --sizes 4K --threshold 500")
        .exits(0);
}

#[test]
fn hosts_that_are_gone_new_unreadable_or_not_updated_are_named() {
    let dir = cluster(|_| 1.0);
    dir.copy_as_host(&sweeps()[0], "after", "n7", 9.0);
    for host in ["n2", "n3"] {
        dir.set_fact(&format!("after/{host}"), "firmware", "28.39");
    }
    dir.mrbench("compare before after --strict")
        .exits(0)
        .prints("1 new; 2 missed the update")
        .prints("n7: new, so not judged")
        .prints("n[2-3]: missed the update; firmware is still 28.39, and changed on 4 hosts");

    dir.write("after/n6/summary.csv", "");
    dir.mrbench("compare before after")
        .exits(3)
        .prints("n6: not judged: after/n6/summary.csv")
        .prints("srun -w n6 mrbench sweep --baseline before -o after --force");
    dir.mrbench("compare before after --strict").exits(1);

    std::fs::remove_dir_all(dir.path("after/n6")).unwrap();
    dir.mrbench("compare before after")
        .exits(1)
        .prints("n6: missing from NEW");
    let csv = dir.mrbench("compare before after --format csv").out;
    assert!(
        csv.lines()
            .any(|line| line.contains("base only") && line.ends_with(",n6"))
    );
    dir.mrbench("compare before after/n1")
        .exits(1)
        .prints("n[2-6]: missing");
}

#[test]
fn the_hosts_in_doubt_are_listed_for_srun_and_a_later_run_can_clear_them() {
    let dir = cluster(|_| 1.0);
    for host in ["n2", "n3", "n5"] {
        let run = format!("after/{host}");
        dir.copy_run(&dir.path(&run), &run, |row| scale(row, &["median_ns"], 1.3));
    }
    dir.mrbench("compare before after --threshold 4")
        .exits(3)
        .prints("srun -w 'n[2-3,5]' mrbench sweep --baseline before -o after --threshold 4");
    let later = dir.copy_as_host(&sweeps()[0], "after/later", "n3", 1.0);
    dir.set_fact(&later, "firmware", "28.41");
    let json = dir
        .mrbench("compare before after --format json")
        .exits(3)
        .json();
    assert_eq!(json["in_doubt"], "n[2,5]");
}

#[test]
fn hosts_are_paired_by_name_unless_each_side_has_one() {
    let dir = cluster(|_| 1.0);
    dir.mrbench("compare before/n1 after/n2")
        .exits(0)
        .prints("host n1 -> n2");
    for host in ["a", "b"] {
        dir.copy_as_host(&sweeps()[0], "cloud", host, 1.0);
    }
    for command in ["compare", "report"] {
        dir.mrbench(&format!("{command} before cloud"))
            .exits(2)
            .says("mrbench fleet");
        dir.mrbench(&format!("{command} before after after"))
            .exits(2)
            .says("several hosts");
    }
    std::fs::remove_file(dir.path("after/n1/environment.csv")).unwrap();
    dir.mrbench("compare before after")
        .exits(2)
        .says("after/n1 does not say which");

    dir.mrbench("report before --out job.svg").exits(0);
    assert!((1..=6).all(|number| dir.read("job.svg").contains(&format!("plain, n{number}"))));
}

#[test]
fn a_hosts_name_stays_text() {
    let dir = cluster(|_| 1.0);
    for side in ["before", "after"] {
        dir.set_fact(&format!("{side}/n1"), "host", "\"<b>$(id);\n\u{1b}[2J\"");
    }
    dir.set_fact("after/n1", "complete", false);
    let out = dir.mrbench("compare before after").exits(3).out;
    let command = shlex::split(out.lines().last().unwrap()).unwrap();
    assert!(
        command[2] == "<b>$(id);  [2J" && !out.contains('\u{1b}'),
        "{out}"
    );
    dir.mrbench("report before after --out page.html").exits(0);
    assert!(!dir.read("page.html").contains("<b>"));
}

#[test]
fn among_real_sweeps_only_the_host_that_slowed_down_is_named() {
    let others = other_sweeps("drifting");
    let (dir, sweeps) = (Scratch::new(), [sweeps(), others].concat());
    assert!(sweeps.len() >= 24);
    let name = |number: usize| format!("n{number:02}");
    // Each host's later run is the next sweep, and its own speed is up to 46% below the fastest host's.
    let later = |number: usize| &sweeps[(number + 1) % sweeps.len()];
    let speed = |number: usize| 1.0 + 0.02 * number as f64;
    for (number, run) in sweeps.iter().enumerate().take(24) {
        dir.copy_as_host(run, "before", &name(number), speed(number));
        dir.copy_as_host(later(number), "after", &name(number), speed(number));
    }
    let regressions = || {
        hosts_that_are(
            &dir.mrbench("compare before after --format json").json(),
            "regression",
        )
    };
    assert!(regressions().is_empty());
    for number in [0, 23] {
        dir.copy_as_host(later(number), "after", &name(number), 1.25 * speed(number));
        assert_eq!(regressions(), [name(number)]);
        dir.copy_as_host(later(number), "after", &name(number), speed(number));
    }
}

#[test]
fn each_rank_finds_its_own_host_and_a_later_job_adds_or_replaces() {
    let dir = Scratch::new();
    let srun = |hosts: &str, flags: &str| {
        let mut command = dir.command(format!("{ROOT}/tests/common/srun.sh"));
        command.args(["-w", hosts, MRBENCH, "sweep", "-q", "--rounds", "2"]);
        Done::of(command.args(flags.split(' ')))
    };
    srun("n[1-3]", "-d io_uring --modes plain -s 4K -o before").exits(0);
    // No load on this machine can change a verdict against these. n2 was asked for another size.
    for rank in 0..3 {
        let run = format!("before/n{}-rank{rank}", rank + 1);
        dir.copy_run(&dir.path(&run), &run, |row| {
            scale(row, EVERY_CALL, 1e5);
            scale(row, &["size_bytes"], if rank == 1 { 2.0 } else { 1.0 });
        });
        dir.mark_quiet(&run);
        dir.set_fact(&run, "cpu", "another");
    }
    let job = "--baseline before -o after";
    let done = srun("n[1-4]", job).exits(2).says("no run of this host, n4");
    assert_eq!(done.out.matches(": no regression").count(), 3, "{done:?}");
    dir.rows("after/n2-rank1/1", "size_bytes=8192");
    dir.mrbench("compare before after --strict")
        .exits(0)
        .prints("3 no regression, 1 new");

    srun("n[1,3]", job).exits(0);
    let has_run = |folder: &str| dir.path(&format!("after/{folder}/1/summary.csv")).exists();
    assert!(["n1-rank0", "n1-rank0-2", "n3-rank2", "n3-rank1"].map(has_run) == [true; 4]);

    dir.set_fact("after/n3-rank2/1", "firmware", "older");
    srun("n3", job)
        .exits(2)
        .says("from before an update of this host: firmware older -> unset");
    srun("n3", &format!("{job} --force")).exits(0);
    assert!(
        ["n3-rank2", "n3-rank1", "n3-rank0", "n1-rank0"].map(has_run) == [false, false, true, true]
    );
    dir.mrbench("compare before after --strict").exits(0);
}
