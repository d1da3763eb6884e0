//! Two configurations in turns. No test rests on a time: the planted differences are manifold.

use crate::common::*;

const SMALL: &str = "ab -q -d io_uring -s 64K --rounds 12 -n 20";

#[test]
fn a_variable_reaches_one_side_alone_and_the_runs_compare_again() {
    let dir = Scratch::new();
    dir.build_stretcher();
    let slow = "'LD_PRELOAD=./stretch.so STRETCH=900 RDMAV_FORK_SAFE=1'";
    let json = dir
        .mrbench(&format!(
            "{SMALL} --modes plain --a '' --b {slow} -o out --format json"
        ))
        .exits(1)
        .json();
    assert_eq!(json["threshold_percent"], 1.0);
    assert_eq!(json["cells"].as_array().unwrap().len(), 2);
    let (a, b) = (dir.environment("out/a"), dir.environment("out/b"));
    assert_eq!(a["pairing"], b["pairing"]);
    assert_eq!(
        [
            &*a["RDMAV_FORK_SAFE"],
            &b["RDMAV_FORK_SAFE"],
            &b["variable.STRETCH"]
        ],
        ["", "set to '1'", "set to '900'"]
    );
    dir.expect("out/b", "rounds=12 samples=240", "ok", "");
    let again = dir
        .mrbench("compare out/a out/b --threshold 1 --format json")
        .exits(1)
        .json();
    assert_eq!(again, json);
    dir.mrbench("compare out/b out/a")
        .exits(0)
        .prints("took turns")
        .prints("times faster");
}

#[test]
fn a_sides_flags_replace_the_shared_ones() {
    let dir = Scratch::new();
    let sides = "--modes plain --offset 7 --a '--modes contiguous' --b '--offset 100 --cold'";
    dir.mrbench(&format!("{SMALL} {sides} -o out"))
        .exits(1)
        .prints("contiguous:plain reg, offset 100");
    dir.expect("out/a", "mode=contiguous offset=7 note=", "ok", "");
    dir.expect("out/b", "mode=plain offset=100", "ok", "--cold");
    assert_eq!(dir.table("out/a/summary.csv").len(), 2);
}

#[test]
fn the_sides_take_turns_on_one_cpu_and_each_goes_first_as_often() {
    let dir = Scratch::new();
    dir.build_interposer();
    let side = |name| format!("--{name} 'LD_PRELOAD=./interpose.so SIGN={name}'");
    let line = format!(
        "ab -q -d io_uring --modes plain -s 4K --rounds 4 -n 40 {} {} -o out",
        side("a"),
        side("b")
    );
    let said = dir.mrbench(&line).err;
    let calls: Vec<_> = said
        .lines()
        .filter_map(|line| line.strip_prefix("call ")?.split_once(' '))
        .collect();
    // In each round each side registers a page to warm up, makes 41 timed calls, and then one to find its share on the CPU.
    let rounds: Vec<_> = calls.chunks(86).collect();
    assert_eq!(rounds.len(), 4, "{said}");
    let firsts: std::collections::HashSet<_> = rounds
        .iter()
        .map(|round| (round[0].0, round[2].0))
        .collect();
    assert_eq!(firsts.len(), 4);
    for round in rounds {
        assert!(round.iter().all(|(_, cpu)| *cpu == round[0].1));
        assert!(round.chunk_by(|x, y| x.0 == y.0).count() >= 8, "{round:?}");
    }
}

#[test]
fn a_side_that_dies_fails_its_cells_and_the_other_goes_on() {
    let dir = Scratch::new();
    dir.build_interposer();
    dir.mrbench(&format!(
        "{SMALL} --modes plain --a '' --b 'LD_PRELOAD=./interpose.so DIE_AT=5' -o out"
    ))
    .exits(1)
    .prints("failed in NEW");
    dir.expect("out/a", "rounds=12", "ok", "");
    dir.expect("out/b", "", "failed", "died");
}

#[test]
fn refusals() {
    let dir = Scratch::new();
    for (b, cause) in [
        ("-s 4K", "--sizes is for both sides"),
        ("--modes plain", "cannot be paired"),
        ("--modes nonsense", "invalid value 'nonsense'"),
        (
            "-d io_uring X=1",
            "a side is NAME=value variables, then flags",
        ),
        ("LD_PRELOAD=~/shim.so", "does not exist"),
        (
            "LD_LIBRARY_PATH=/usr:/no/where",
            "/no/where, which does not exist",
        ),
        ("MRBENCH_PROBES=faults", "cannot differ"),
        ("X=\"1", "a quote is not closed"),
    ] {
        dir.mrbench(&format!("{SMALL} --a '' --b '{b}' -o out"))
            .exits(2)
            .says(cause);
        assert!(!dir.path("out").exists());
    }
    dir.mrbench("ab -d io_uring --a '--modes plain' --b '--modes odp-implicit' -s 4K,1M -o out")
        .exits(2)
        .says("give one size with -s");
    dir.write("out/b/summary.csv", "mine");
    dir.mrbench(&format!("{SMALL} --a '' --b '' -o out"))
        .exits(2)
        .says("is in the way");
    assert!(!dir.path("out/a").exists());
}
