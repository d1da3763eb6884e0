//! The sweep on this machine, through io_uring.

use crate::common::*;

const QUICK: &str = "-d io_uring -q --modes plain --no-copy --rounds 2 -n 5";

#[test]
fn the_summary_agrees_with_the_samples_and_the_format() {
    let dir = Scratch::new();
    dir.mrbench(
        "sweep -d io_uring --modes plain,odp -s 1,3000,1M --offset 100 --rounds 3 -n 7 -o run",
    )
    .exits(0)
    .prints("io_uring, kernel")
    .prints("Not a NIC")
    .says("saved the run in run");
    assert_eq!(
        dir.read("run/summary.csv").lines().next().unwrap(),
        "workload,mode,size_bytes,offset,threads,held,op,device,kernel,clock,status,note,rounds,samples,\
         mean_ns,median_ns,min_ns,p99_ns,max_ns,stddev_ns,first_ns,gib_per_s,huge_percent,segments,\
         trimmed_mean_ns,stalled,best_round_ns,queued_percent,best_round_queued_percent,\
         on_cpu_percent,wait_ns,mean_wait_ns,flags,kernel_state,limit"
    );
    let samples = dir.table("run/samples.csv");
    let rows = dir.rows(
        "run",
        "workload=sweep mode=plain offset=100 status=ok rounds=3 samples=21 huge_percent=0",
    );
    assert_eq!(rows.len(), 6);
    for row in rows {
        let same = |sample: &&Row| {
            ["workload", "size_bytes", "op"]
                .iter()
                .all(|&key| sample[key] == row[key])
        };
        let mut calls: Vec<_> = samples
            .iter()
            .filter(same)
            .map(|sample| number(sample, "ns"))
            .collect();
        calls.sort_by(f64::total_cmp);
        assert_eq!(
            [calls[0], calls[10], calls[20]],
            ["min_ns", "median_ns", "max_ns"].map(|key| number(&row, key))
        );
        assert!((calls.iter().sum::<f64>() / 21.0 - number(&row, "mean_ns")).abs() < 0.06);
        let speed = number(&row, "size_bytes") / calls[10] * 1e9 / f64::from(1 << 30);
        assert!((speed - number(&row, "gib_per_s")).abs() < 1e-8);
        assert!(number(&row, "first_ns") > 0.0);
    }
    assert_eq!(
        dir.rows(
            "run",
            "mode=odp status=unsupported mean_ns= median_ns= samples="
        )
        .len(),
        6
    );
    assert_eq!(dir.rows("run", "workload=copy op=copy status=ok").len(), 3);
    let environment = dir.environment("run");
    assert_eq!(
        [&environment["format"], &environment["complete"]],
        ["1", "true"]
    );
}

#[test]
fn the_seed_fixes_the_order() {
    let dir = Scratch::new();
    let order = |seed: u32, run: &str| {
        dir.mrbench(&format!("{QUICK} -s 1..4K --seed {seed} -o {run}"))
            .exits(0);
        dir.table(&format!("{run}/samples.csv"))
            .iter()
            .map(|row| row["size_bytes"].clone())
            .collect::<Vec<_>>()
    };
    assert_eq!(order(1, "a"), order(1, "b"));
    assert_ne!(order(1, "c"), order(2, "d"));
}

#[test]
fn every_format_prints() {
    let dir = Scratch::new();
    let run = |format: &str| {
        dir.mrbench(&format!(
            "{QUICK} -s 4K -o {format} --label '=a|b' --format {format}"
        ))
        .exits(0)
    };
    assert_eq!(run("csv").out, dir.read("csv/summary.csv"));
    assert_eq!(dir.environment("csv")["label"], "'=a|b");
    assert_eq!(
        run("json").json()["runs"][0]["cells"][0]["size_bytes"],
        4096
    );
    run("markdown").prints(r"a\|b").prints("| 4 KiB |");
    let alts = run("alts");
    let mean = |op| (number(&dir.rows("alts", &format!("op={op}"))[0], "mean_ns") / 1000.0).round();
    alts.prints(&format!(
        "\nsz 0x1000 \treg {} \tdereg {}\n",
        mean("reg"),
        mean("dereg")
    ));
}

#[test]
fn options_are_recorded_and_label_the_rows() {
    let dir = Scratch::new();
    dir.mrbench(&format!(
        "{QUICK} -s 64K --cold --unaligned --offset 9 -o run"
    ))
    .exits(0);
    dir.expect("run", "workload=sweep", "ok", "--cold; --unaligned");
    assert_eq!(dir.environment("run")["option.cold"], "true");
}

#[test]
fn nonsense_exits_2_and_writes_nothing() {
    let dir = Scratch::new();
    for (line, cause) in [
        ("--sizes 0", "at least 1 byte"),
        ("-s 1G..1", "backwards"),
        ("-s 99999999T", "64 TiB"),
        ("-s -4", "not a size"),
        ("--modes fast", "contiguous"),
        ("-d mlx9", "io_uring"),
        ("--offset 0,-1", "not a size"),
        ("churn --offset 0,64", "takes one --offset"),
        ("--cpu 99999", "choose --cpu"),
        ("--numa-node 4000000000", "choose --numa-node"),
        ("--rounds 0", "1..="),
        ("-d io_uring --access remote-read", "no access rights"),
        ("-d io_uring -o /proc/run", "writable folder"),
    ] {
        dir.mrbench(line).exits(2).says(cause);
    }
    assert_eq!(std::fs::read_dir(dir.path("")).unwrap().count(), 0);
}

#[test]
fn a_run_is_replaced_only_by_force() {
    let dir = Scratch::new();
    dir.mrbench(&format!("{QUICK} -s 1 -o run")).exits(0);
    dir.write("run/notes.txt", "mine");
    let before = dir.read("run/summary.csv");
    dir.mrbench(&format!("{QUICK} -s 2 -o run"))
        .exits(2)
        .says("--force");
    assert_eq!(dir.read("run/summary.csv"), before);
    dir.mrbench(&format!("{QUICK} -s 2 -o run --force"))
        .exits(0);
    assert!(
        dir.table("run/samples.csv")
            .iter()
            .all(|row| row["size_bytes"] == "2")
    );
    assert_eq!(dir.read("run/notes.txt"), "mine");
    (0..3).for_each(|_| drop(dir.mrbench(&format!("{QUICK} -s 1")).exits(0)));
    assert_eq!(std::fs::read_dir(dir.path("results")).unwrap().count(), 3);
}

#[test]
fn a_size_that_cannot_fit_fails_alone() {
    let dir = Scratch::new();
    dir.mrbench(&format!("{QUICK} -s 4K,60T -o run"))
        .exits(1)
        .says("does not fit in memory");
    dir.expect("run", "size_bytes=4096", "ok", "");
    dir.expect(
        "run",
        &format!("size_bytes={}", 60u64 << 40),
        "failed",
        "is available",
    );
    dir.mrbench(&format!("{QUICK} -s 60T")).exits(2);
    dir.mrbench("-d io_uring --modes odp")
        .exits(2)
        .prints("unsupported");
}

#[test]
fn doctor_completions_and_man_pages() {
    let dir = Scratch::new();
    let found = dir.mrbench("doctor --format json").exits(0).json();
    let uring = found["devices"].as_array().unwrap().last().unwrap();
    assert_eq!(
        [
            &uring["name"],
            &uring["modes"][0]["status"],
            &uring["modes"][1]["status"]
        ],
        ["io_uring", "ok", "unsupported"]
    );
    assert!(found["limits"]["largest_pin_bytes"].as_u64().unwrap() > 0);
    for shell in ["bash", "zsh", "fish"] {
        assert!(
            !dir.mrbench(&format!("completions {shell}"))
                .exits(0)
                .prints("numa-node")
                .out
                .contains("internal-")
        );
    }
    dir.mrbench("man").exits(0).prints(".TH mrbench");
    dir.mrbench("man -o pages").exits(0);
    assert!(dir.read("pages/mrbench-lab.1").contains("counted"));
}

#[test]
fn the_faults_probe_tells_a_cold_buffer_from_a_touched_one() {
    let dir = Scratch::new();
    let probed = |probes: &str, flags: &str| {
        let mut command = dir.mrbench_command(&format!("{QUICK} -s 1M {flags}"));
        Done::of(command.env("MRBENCH_PROBES", probes))
    };
    probed("faults", "-o warm")
        .exits(0)
        .prints("page faults per reg: 0;");
    let pages = (1 << 20) / rustix::param::page_size();
    probed("faults", "--cold")
        .exits(0)
        .prints(&format!("page faults per reg: {pages};"));
    assert_eq!(dir.environment("warm")["option.probes"], "faults");
    probed("nosuch", "").exits(2).says("choose from: faults");
}

#[test]
fn large_sizes_share_a_buffer_and_the_largest_sit_some_rounds_out() {
    let dir = Scratch::new();
    let mut sweep =
        dir.mrbench_command("-q -d io_uring -s 1,16M,33M,129M -n 1 --offset 9 --no-wait -o run");
    Done::of(sweep.env("MRBENCH_PROBES", "faults")).exits(0);
    dir.expect(
        "run",
        "workload=sweep mode=plain huge_percent=0",
        "ok",
        "page faults per reg: 0",
    );
    assert_eq!(dir.rows("run", "mode=contiguous huge_percent=100").len(), 8);
    assert_eq!(dir.rows("run", "workload=sweep rounds=10").len(), 12);
    assert_eq!(
        dir.rows("run", &format!("size_bytes={} rounds=6", 129 << 20))
            .len(),
        4
    );
    assert_eq!(dir.rows("run", "workload=copy rounds=3").len(), 2);
    assert_eq!(dir.rows("run", "mode=natural rounds=3").len(), 2);
}

#[test]
fn several_runs_go_to_numbered_folders_and_make_one_side() {
    let dir = Scratch::new();
    let sweep = "sweep -q -d io_uring --modes plain -s 4K --rounds 1 -n 3 --interval 0.01";
    dir.mrbench(&format!("{sweep} --runs 3 -o side"))
        .exits(0)
        .says("combine the runs");
    assert_eq!(dir.environment("side/3")["series_run"], "3");
    assert!(
        dir.environment("side/3")["control_spread"]
            .parse::<f64>()
            .unwrap()
            >= 1.0
    );
    dir.mrbench("sweep -q -d io_uring -s 1..1M --no-wait -o hasty")
        .exits(0);
    assert_eq!(dir.environment("hasty")["waited_ms"], "0");
    dir.mrbench("compare side side --strict --threshold 10000")
        .exits(0)
        .prints("3 runs combined");

    dir.mrbench(&format!("{sweep} --runs 2 -o side"))
        .exits(2)
        .says("--force");
    dir.mrbench(&format!("{sweep} --runs 2 -o side --force"))
        .exits(0);
    assert!(!dir.path("side/3").exists());

    std::fs::remove_dir_all(dir.path("side/2")).unwrap();
    dir.mrbench("compare side side --strict --threshold 10000")
        .exits(1)
        .prints("NEW is incomplete");
}
