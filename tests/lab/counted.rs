//! Real differences, which only the counted clock can show on a noisy host.

use crate::common::*;

#[test]
fn the_walk_through_for_a_kernel_developer_works() {
    let dir = Scratch::new();
    let steps = walk_through(&dir, "A kernel developer");
    let suggestion = "mrbench explain --kernel 6.1 --kernel 6.12 -s 16MiB --modes contiguous \\\n      --op reg\n";
    assert!(
        steps[0].out.starts_with("Verdict: regression") && steps[0].out.ends_with(suggestion),
        "{}",
        steps[0].out
    );
    assert!(
        steps[1].out.lines().count() <= 40 && steps[1].out.contains("  pages_are_mergeable"),
        "{}",
        steps[1].out
    );
    Done::of(dir.command("sh").args([
        "-ec",
        "for s in 1 12; do ln -s runs/6.$s.* runs-$s; ln -s why/6.$s.* why-$s; done",
    ]))
    .exits(0);
    for series in [1, 12] {
        let profile = dir.table(&format!("why-{series}/profile.csv"));
        let of_reg = profile.iter().filter(|row| row["op"] == "reg");
        let sum: f64 = of_reg.map(|row| number(row, "ns")).sum();
        let unprofiled = dir.median(
            &format!("runs-{series}"),
            "workload=sweep mode=contiguous size_bytes=16777216 op=reg",
        );
        assert!((sum / unprofiled - 1.0).abs() < 0.005, "{sum} {unprofiled}");
    }

    let found = dir
        .mrbench("compare runs-1 runs-12 --format json")
        .exits(1)
        .json();
    let cell = |mode: &str, size: u64| {
        let mut cells = found["cells"].as_array().unwrap().iter();
        let cell = cells
            .find(|cell| cell["op"] == "reg" && cell["mode"] == mode && cell["size_bytes"] == size)
            .unwrap();
        (
            cell["call"].as_str().unwrap(),
            cell["ratio"].as_f64().unwrap(),
        )
    };
    for (mode, size, call, ratios) in [
        ("plain", 4096, "cheaper", 0.70..0.82),
        ("plain", 16 << 20, "slower", 1.08..1.16),
        ("contiguous", 16 << 20, "slower", 1.40..1.55),
    ] {
        let found = cell(mode, size);
        assert!(
            found.0 == call && ratios.contains(&found.1),
            "{mode} {size}: {found:?}"
        );
    }
    assert!(
        found["base"]["kernel"]
            .as_str()
            .unwrap()
            .starts_with("6.1.")
    );
    assert!(
        found["new"]["kernel"]
            .as_str()
            .unwrap()
            .starts_with("6.12.")
    );
    assert_eq!(found["new"]["runs"], 2, "a second boot confirms it");
    dir.mrbench("report runs -o runs.html").exits(0);
    assert!(dir.read("runs.html").contains("Verdict: regression"));
}

/// A boot takes longer than most of these checks, so they share two.
#[test]
fn two_boots_agree_and_real_differences_show() {
    let dir = Scratch::new();
    dir.build_interposer();
    let script = r#"
        sweep="mrbench -q -s 1,4K,1M,16M"
        $sweep -o runs
        case $MRBENCH_LAB_SUBFOLDER in */boot-*) exit ;; esac
        # The lab compares that run alone.
        unset MRBENCH_LAB_SUBFOLDER MRBENCH_LAB_RUNS
        if [ "$MRBENCH_LAB_SIDE" = 1 ]; then
            ls /sys/class/net
            fork_safe $sweep -o fork
            mrbench first-access -q --modes odp,plain -s 1M -n 3 -o access
            # The guest's clock passes this deadline at once while it is idle. Only the second stop is long on the host.
            stopped() {
                mrbench -q --modes plain --no-copy -s 4K -n 500 --stuck-after "$1" -o "$2" &
                until worker=$(cat /proc/$!/task/*/children) && [ "$worker" ]; do sleep 0.1; done
                sleep 3; kill -STOP $worker
            }
            stopped 60 idle; sleep 70; kill -CONT $worker; wait $!
            stopped 1 stuck; wait $! || true
            exit
        fi
        for rank in 0 1 2 3; do
            echo "node$rank" >/proc/sys/kernel/hostname
            [ $rank = 2 ] && slow="fork_safe env RDMAV_HUGEPAGES_SAFE=1" || slow=env
            $slow SLURM_JOB_ID=7 SLURM_STEP_ID=0 SLURM_PROCID=$rank \
                mrbench -q --modes plain --no-copy -s 4K,1M
        done
        mrbench held -q --modes plain --held 4096 -o many; mrbench -q -s 4K -o late
    "#;
    let sides = "--append 'dummy.numdummies=2 misspelt=1' --append sysctl.vm.swappiness=7";
    let done = dir.boot(
        &format!("--counted --threshold 2 --format json {sides}"),
        script,
    );
    let done = done
        .says("does not know the parameter misspelt=1")
        .says("dummy1");
    let found = done
        .says("touched memory, which explicit ODP maps as it registers it")
        .json();
    assert!(
        found["base"]["name"]
            .as_str()
            .unwrap()
            .contains("misspelt=1")
    );
    let differences = found["environment_differences"].as_array().unwrap();
    let keys: Vec<_> = differences
        .iter()
        .map(|it| it["key"].as_str().unwrap())
        .collect();
    assert_eq!(keys, ["kernel_command_line", "sysctl.vm.swappiness"]);
    dir.mrbench("report runs -o runs.html").exits(0);
    assert!(dir.read("runs.html").contains("Verdict: no regression"));

    Done::of(dir.command("sh").args(["-ec", "ln -s runs/*-amd64 first"])).exits(0);
    dir.mrbench("compare first late")
        .exits(3)
        .prints("in NEW alone, Soft-RoCE has numbered over 4096 regions");
    dir.mrbench("compare first fork")
        .exits(1)
        .prints("RDMAV_FORK_SAFE")
        .prints("plain reg, 1 B to 4 KiB");

    let runs = dir
        .mrbench("fleet results/job-7.0 --format json")
        .exits(1)
        .json()["runs"]
        .clone();
    let flagged: Vec<_> = runs
        .as_array()
        .unwrap()
        .iter()
        .filter(|run| run["outlier"] == true)
        .collect();
    assert_eq!(flagged.len(), 1);
    assert_eq!(flagged[0]["folder"], "results/job-7.0/node2-rank2");
    dir.mrbench("fleet results")
        .exits(1)
        .prints("RDMAV_HUGEPAGES_SAFE is set to '1'; on most it is unset");

    dir.expect("idle", "", "ok", "");
    dir.expect("stuck", "", "failed", "made no progress");

    // ODP pays later only for untouched memory.
    let count = |workload: &str, op: &str| {
        dir.median("access", &format!("workload={workload} mode=odp op={op}"))
    };
    assert!(count("first-access", "first") < 1.05 * count("first-access", "warm"));
    assert!(count("first-access-cold", "first") > 1.2 * count("first-access-cold", "warm"));
}

#[test]
fn the_workflow_for_the_lab_gives_its_verdict() {
    // To save a boot, the new run is its own baseline.
    let (done, summary) = workflow(&Scratch::new(), "cost in the lab", "ln -s new baseline");
    done.exits(0);
    assert!(
        summary.contains("no regression (threshold 2%)") && summary.contains("counted clock"),
        "{summary}"
    );
}
