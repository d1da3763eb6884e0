//! A count leaves a sleep out, and a new sleep is still a regression.

use crate::common::*;

#[test]
fn a_wait_stands_beside_the_count_and_is_judged() {
    let dir = Scratch::new();
    dir.build_interposer();
    let script = r#"
        export LD_PRELOAD=$PWD/interpose.so
        quick="-q --modes plain -s 1M,2M --no-copy -n 9"
        mrbench sweep $quick -o base
        DEREG_SLEEPS=2000 mrbench sweep $quick -o sleep
        DEREG_SLEEPS=4000 mrbench sweep $quick -o longer
        DEREG_SLEEPS=2000 ONLY_EVERY=4 mrbench sweep $quick -o seldom
        DEREG_SPINS=2000 mrbench sweep $quick -o spin
        DEREG_SPINS=1000 DEREG_SLEEPS=1000 mrbench sweep $quick -o both
        DEREG_SLEEPS=2000 mrbench threads -q --modes plain -s 2M --threads 1 -o threads
        unset LD_PRELOAD
        for state in touched attached; do mrbench sweep -q --modes hugetlb-2m -s 32M --no-copy --state $state -o $state; done
    "#;
    dir.boot(
        "--counted --kernel 6.18 --memory 1G --append hugepages=16",
        script,
    );
    let dereg = |run, column| number(&dir.rows(run, "op=dereg size_bytes=2097152")[0], column);
    for run in ["sleep", "threads"] {
        assert!(dereg(run, "median_ns") < 1.2 * dereg("base", "median_ns"));
        assert!(
            (2e6..2.1e6).contains(&dereg(run, "wait_ns")) && dereg(run, "on_cpu_percent") < 10.0
        );
    }
    assert_eq!(
        [dereg("spin", "wait_ns"), dereg("spin", "on_cpu_percent")],
        [0.0, 100.0]
    );
    for (sides, words) in [
        ("base sleep", "a longer wait; at 2 MiB, work +"),
        ("sleep longer", "and waiting +2.00 ms"),
        ("base seldom", "a longer wait in some calls"),
    ] {
        let done = dir
            .mrbench(&format!("compare {sides}"))
            .exits(1)
            .prints(words);
        assert!(!done.out.contains("many instructions"), "{done:?}");
    }
    let spin = dir
        .mrbench("compare base spin")
        .exits(1)
        .prints("times as many instructions");
    assert!(!spin.out.contains("wait"), "{spin:?}");
    dir.mrbench("compare base both")
        .exits(1)
        .prints("times as many instructions")
        .prints("and waiting +1.0");
    dir.mrbench("compare spin longer")
        .exits(1)
        .prints("waits +4.0");
    dir.mrbench("compare sleep sleep").exits(0);
    dir.mrbench("compare sleep base").exits(0);

    dir.expect("attached", "", "ok", "slow path");
    let ratio = dir.median("attached", "op=reg") / dir.median("touched", "op=reg");
    assert!(ratio != 1.0 && number(&dir.rows("attached", "op=reg")[0], "segments") == 16.0);
}

#[test]
fn explain_names_where_a_call_sleeps_and_how_it_pins() {
    let dir = Scratch::new();
    dir.build_interposer();
    let line = "explain --kernel 6.18 --append hugepages=2 --modes hugetlb-2m --state attached -s 4M -o why --format json";
    let mut command = dir.mrbench_command(line);
    command
        .env("LD_PRELOAD", dir.path("interpose.so"))
        .env("DEREG_SLEEPS", "2000");
    let found = Done::of(&mut command).exits(0).json();
    let [reg, dereg] = [0, 1].map(|at| &found["runs"][0]["cells"][at]);
    assert!(
        reg["pinning_path"] == "slow" && reg["waits"][0].is_null(),
        "{reg}"
    );
    assert_eq!(dereg["waits"][0]["functions"][0], "do_nanosleep");
    assert!(
        dereg["total_ns"].as_f64().unwrap() < 1e5
            && found["warnings"].to_string().matches("adds up").count() == 0
    );
    dir.mrbench("explain why --op dereg")
        .prints("instructions and a wait of 2.0");
}
