//! Runs that a released mrbench stored open whole, for ever. See `tests/released/README.md`.

use crate::common::*;
use std::path::Path;

const CELL: [&str; 7] = [
    "workload",
    "mode",
    "size_bytes",
    "offset",
    "threads",
    "held",
    "op",
];

/// A later boot's folder is listed by itself too.
fn run_folders(dir: &Scratch, below: &Path) -> Vec<String> {
    let path = dir.path(below.to_str().unwrap());
    let own = path
        .join("summary.csv")
        .exists()
        .then(|| below.display().to_string());
    let entries = std::fs::read_dir(path).into_iter().flatten();
    let inner = entries.flat_map(|entry| run_folders(dir, &below.join(entry.unwrap().file_name())));
    own.into_iter().chain(inner).collect()
}

#[test]
fn every_stored_figure_of_every_workload_is_read() {
    let dir = Scratch::with_released_runs();
    let mut workloads = std::collections::BTreeSet::new();
    for run in run_folders(&dir, Path::new("")) {
        let is_pooled = dir.path(&run).join("boot-2").exists();
        let side = if is_pooled {
            format!("{run}/summary.csv")
        } else {
            run.clone()
        };
        let compared = dir.mrbench(&format!("compare {side} {side} --format csv"));
        assert!(
            !compared.err.contains("disagrees") && compared.code != 2,
            "{compared:?}"
        );
        dir.write("compared.csv", compared.out);
        let read = dir.table("compared.csv");
        for row in dir.rows(&run, "status=ok") {
            let same = |found: &&Row| CELL.iter().all(|&column| found[column] == row[column]);
            let found = read
                .iter()
                .find(same)
                .unwrap_or_else(|| panic!("{run} lost {row:?}"));
            assert_eq!(found["base_ns"], row["median_ns"], "{run}: {row:?}");
            workloads.insert(row["workload"].clone());
        }
    }
    assert_eq!(workloads.len(), 15, "{workloads:?}");
}

#[test]
fn what_only_some_runs_store_is_read() {
    let dir = Scratch::with_released_runs();
    let json = |line: &str| dir.mrbench(&format!("{line} --format json")).json();
    let boots = json("compare boots/6.1.0-59-amd64 boots/6.12.122+deb13-amd64");
    assert_eq!(
        (&boots["verdict"], &boots["new"]["runs"]),
        (&"regression".into(), &2.into())
    );
    assert_eq!(
        json("advise startup")["advice"][0]["startup"]["size_bytes"],
        1 << 30
    );
    dir.mrbench("compare ab/a ab/b")
        .exits(0)
        .prints("took turns");
    for profiler in ["counted", "sampled"] {
        let run = &json(&format!("explain explain-{profiler}"))["runs"][0];
        let stored = dir.table(&format!("explain-{profiler}/profile.csv"));
        let stored: f64 = stored.iter().map(|row| number(row, "ns")).sum();
        let cells = run["cells"].as_array().unwrap().iter();
        let read: f64 = cells.map(|cell| cell["total_ns"].as_f64().unwrap()).sum();
        assert!(run["profiling"] == profiler && (read / stored - 1.0).abs() < 1e-9);
    }
    dir.mrbench("report raw -o raw.html").exits(0);
    assert!(dir.read("raw.html").contains("calls in order"));
}

#[test]
fn a_trace_opens_as_csv_and_as_the_recorders_own_file() {
    let dir = Scratch::with_released_runs();
    for run in ["trace", "trace-killed"] {
        let found = dir
            .mrbench(&format!("trace {run} --format json"))
            .exits(0)
            .json();
        let total = ["registrations", "deregistrations", "largest_bytes"]
            .map(|key| found["total"][key].as_u64());
        assert_eq!(total, [3, 3, 65536].map(Some), "{run}");
        assert_eq!(found["processes"][0]["is_whole"], true, "{run}");
    }
    let stored: f64 = dir
        .table("trace/calls.csv")
        .iter()
        .map(|call| number(call, "ns"))
        .sum();
    assert_eq!(
        dir.mrbench("trace trace --format json").json()["total"]["ns"],
        stored
    );
}
