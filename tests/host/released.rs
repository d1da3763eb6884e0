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

fn run_folders(dir: &Scratch, below: &Path) -> Vec<String> {
    let path = dir.path(below.to_str().unwrap());
    if path.join("summary.csv").exists() {
        return vec![below.display().to_string()];
    }
    let entries = std::fs::read_dir(path).into_iter().flatten();
    entries
        .flat_map(|entry| run_folders(dir, &below.join(entry.unwrap().file_name())))
        .collect()
}

#[test]
fn every_stored_figure_of_every_workload_is_read() {
    let dir = Scratch::with_released_runs();
    let mut workloads = std::collections::BTreeSet::new();
    for run in run_folders(&dir, Path::new("")) {
        let compared = dir.mrbench(&format!("compare {run} {run} --format csv"));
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
    assert_eq!(workloads.len(), 12, "{workloads:?}");
}
