//! Verdicts, on runs whose true difference is known.

use crate::common::*;

fn usual() -> Synthetic {
    Synthetic::default()
}

fn from_1m(size: u64) -> f64 {
    if size >= 1 << 20 { 1.3 } else { 1.0 }
}

fn compare(base: Synthetic, new: Synthetic, options: &str) -> Done {
    let dir = Scratch::new();
    base.write(&dir, "base");
    new.write(&dir, "new");
    dir.mrbench(&format!("compare base new {options}"))
}

#[test]
fn a_real_change_is_called_folded_and_explained() {
    let exact = || Synthetic {
        runs: 3,
        noise: 0.0,
        ..usual()
    };
    let new = || Synthetic {
        factor: from_1m,
        environment: "firmware,2.0\noption.state,attached\nseed,5\n",
        ..exact()
    };
    let done = compare(exact(), new(), "")
        .exits(1)
        .prints("plain reg, 2 MiB to 1 GiB: 30% slower")
        .prints("firmware");
    assert!(done.out.starts_with("Verdict: regression") && !done.out.contains("seed"));
    done.prints("state is unset in BASE and attached in NEW");
    compare(new(), exact(), "--format markdown")
        .exits(3)
        .prints("- plain reg, 2 MiB to 1 GiB: 23% faster");
    compare(exact(), new(), "--threshold 40").exits(3);
    let alike = || Synthetic {
        environment: "",
        ..new()
    };
    compare(alike(), exact(), "").exits(0);
    compare(exact(), alike(), "--threshold 40").exits(0);
    compare(exact(), new(), "--format csv")
        .exits(1)
        .prints("test0,1.0,native,229715,298630,1.3,1.3,1.3,slower");
    let json = compare(exact(), new(), "--format json").exits(1).json();
    assert!(
        (json["geometric_means"][0]["ratio"].as_f64().unwrap() - 1.3f64.powf(11.0 / 21.0)).abs()
            < 1e-4
    );
}

#[test]
fn one_size_alone_can_regress() {
    let three = || Synthetic { runs: 3, ..usual() };
    let new = Synthetic {
        factor: |size| if size == 65536 { 1.4 } else { 1.0 },
        ..three()
    };
    compare(three(), new, "")
        .exits(1)
        .prints("plain reg, 64 KiB: ");
}

#[test]
fn noise_and_drift_are_not_called_but_a_change_far_beyond_them_is() {
    compare(usual(), usual(), "").exits(0);
    let drifted = || Synthetic {
        host: 1.4,
        ..usual()
    };
    compare(usual(), drifted(), "")
        .exits(3)
        .prints("control loop took 40% longer");
    compare(usual(), drifted(), "--bisect").exits(125);
    compare(
        usual(),
        Synthetic {
            factor: |_| 2.0,
            ..drifted()
        },
        "",
    )
    .exits(1);
    let noisy = || Synthetic {
        runs: 3,
        rounds: 1,
        noise: 0.5,
        ..usual()
    };
    compare(noisy(), noisy(), "").exits(3);
}

#[test]
fn one_run_shows_a_large_change_and_counts_show_a_small_one() {
    let once = || Synthetic {
        rounds: 1,
        noise: 0.005,
        ..usual()
    };
    compare(
        once(),
        Synthetic {
            factor: from_1m,
            ..once()
        },
        "",
    )
    .exits(1)
    .prints("plain reg, 2 MiB to 1 GiB");
    compare(
        once(),
        Synthetic {
            factor: |_| 2.5,
            ..once()
        },
        "",
    )
    .exits(1);
    let counted = || Synthetic {
        clock: "counted",
        ..once()
    };
    compare(
        counted(),
        Synthetic {
            factor: |_| 1.08,
            ..counted()
        },
        "",
    )
    .exits(1)
    .prints("instr");

    let dir = Scratch::new();
    for run in 0..10 {
        once().write(&dir, &format!("base/{run}"));
        Synthetic {
            factor: from_1m,
            ..once()
        }
        .write(&dir, &format!("new/{run}"));
    }
    dir.mrbench("compare base new")
        .exits(1)
        .prints("10 runs combined");
    counted().write(&dir, "new/odd");
    dir.mrbench("compare base new")
        .exits(2)
        .says("cannot be combined");
}

#[test]
fn a_cell_that_now_fails_is_a_regression() {
    let failing = || Synthetic {
        factor: |size| if size > 8 << 20 { 0.0 } else { 1.0 },
        ..usual()
    };
    compare(usual(), failing(), "")
        .exits(1)
        .prints("16 MiB to 1 GiB (7 sizes): ok in BASE, failed in NEW (ENOMEM)");
    compare(failing(), usual(), "")
        .exits(0)
        .prints("Not compared: plain reg, 16 MiB to 1 GiB");
}

#[test]
fn modes_can_be_set_against_each_other() {
    compare(usual(), usual(), "--modes plain:contiguous")
        .exits(0)
        .prints("times faster");
    compare(usual(), usual(), "--modes contiguous:plain")
        .exits(1)
        .prints("contiguous:plain reg");
    compare(usual(), usual(), "--modes plain:odp")
        .exits(2)
        .says("nothing to judge for --modes plain:odp");
}

#[test]
fn refusals() {
    let counted = || Synthetic {
        clock: "counted",
        ..usual()
    };
    compare(usual(), counted(), "")
        .exits(2)
        .says("native clock with the counted clock");
    compare(usual(), counted(), "--bisect").exits(128);
    compare(usual(), usual(), "--bisect --threshold nan")
        .exits(128)
        .says("percentage");
    Scratch::new()
        .mrbench("compare here there")
        .exits(2)
        .says("ENOENT");
}

#[test]
fn real_runs_read_back_in_every_form() {
    let dir = Scratch::new();
    let log = dir
        .mrbench(
            "-d io_uring --modes plain -s 4M,8M --offset 5 --rounds 2 -n 3 -o run --format alts",
        )
        .exits(0);
    dir.write("log.txt", log.out);
    dir.mark_quiet("run");
    for side in ["run", "run/summary.csv"] {
        let json = dir
            .mrbench(&format!("compare run {side} --format json"))
            .exits(0)
            .json();
        assert!(every_ratio_is_one(&json));
    }
    let json = dir
        .mrbench("compare run log.txt --format json")
        .exits(0)
        .json();
    assert!((json["cells"][0]["ratio"].as_f64().unwrap() - 1.0).abs() < 0.05);
    assert_eq!(json["new"]["device"], "io_uring");
}
