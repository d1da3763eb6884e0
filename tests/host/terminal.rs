//! What a person sees in a terminal of 80 columns. The snapshots have the commands that only read.

use crate::common::*;

#[test]
fn the_walk_through_for_an_inference_engineer_works() {
    let steps = walk_through(&Scratch::new(), "An inference engineer");
    assert!(steps[1].out.contains("page faults") && steps[1].out.contains("Best"));
    assert!(steps[2].out.contains("page faults"));
}

#[test]
fn the_walk_through_for_an_operator_works() {
    let steps = walk_through(&Scratch::new(), "An operator");
    assert!(steps[1].out.starts_with("Verdict: "));
    assert!(steps[3].out.contains("2 runs"));
}

#[test]
fn every_measuring_command_fits() {
    let dir = Scratch::new();
    for line in [
        "sweep -s 1..4M,60T --modes plain,contiguous,shm,file,odp,hugetlb-1g -n 3",
        "threads -s 8M --threads 1,2 --modes plain,contiguous,shm -n 1",
        "held --held 0,100 -n 3",
        "churn -n 100",
        "ceiling -s 4M --chunk 2M",
        "reopen -n 1",
        "remap -s 64K -n 1",
        "ab --a '' --b '--offset 100' -s 4K,64K -n 3",
    ] {
        let done = dir.mrbench_in_80_columns(&format!("{line} -d io_uring --rounds 1"));
        assert!(done.out.len() + done.err.len() > 100, "{line}");
        let is_a_lone_unit = |row: &str| {
            row.split_whitespace().count() > 0
                && row
                    .split_whitespace()
                    .all(|word| ["KiB", "ns", "µs"].contains(&word))
        };
        assert!(!done.out.lines().any(is_a_lone_unit), "{}", done.out);
    }
}

#[test]
fn a_sweep_folds_the_small_sizes_and_ends_with_what_it_found() {
    let dir = Scratch::new();
    let done = dir
        .mrbench("-d io_uring -s 1..4M --modes plain,contiguous --rounds 3 -o run")
        .exits(0);
    assert!(
        done.out.contains("≤ 4 KiB") && done.out.lines().count() < 30,
        "{}",
        done.out
    );
    let finding = done.out.lines().last().unwrap();
    for wanted in [
        "for each call",
        "per GiB, estimated from 4 MiB",
        "Huge pages (contiguous) save",
    ] {
        assert!(finding.contains(wanted), "{finding}");
    }
    let markdown = dir
        .mrbench("-d io_uring -s 1..4K -n 3 --rounds 1 --format markdown")
        .out;
    assert_eq!(markdown.matches("B |").count(), 13);
}

#[test]
fn a_whole_cluster_is_measured_by_real_ranks_and_judged_host_by_host() {
    let dir = Scratch::new();
    let steps = walk_through(&dir, "A whole cluster");
    assert!(steps[1].out.contains("of 3 runs"));
    assert!((1..=3).all(|number| steps[2].out.contains(&format!("node{number}: "))));
    assert!(steps[3].out.contains("of 3 hosts") && steps[2].code >= steps[3].code);
    assert!(dir.path("after/node2-rank0/1/summary.csv").exists());
    assert!(dir.read("cluster.html").contains("of 3 hosts"));
}
