//! What a team needs around the gate: several candidates, a part of the results, CI and Bencher.

use crate::common::*;

fn with_candidates() -> Scratch {
    let dir = Scratch::new();
    let sides = [
        ("base", (|_| 1.0) as fn(u64) -> f64),
        ("same", |_| 1.0),
        ("slow", |size| if size > 1 << 20 { 4.0 } else { 1.0 }),
        ("unsure", |size| if size > 32 << 20 { 1.4 } else { 1.0 }),
    ];
    for (name, factor) in sides {
        Synthetic {
            factor,
            environment: "cpu,Example 9000\n",
            ..Synthetic::default()
        }
        .write(&dir, name);
    }
    // A slower control loop may explain that rise.
    dir.set_fact("unsure", "pacing_ns", 6000);
    dir
}

#[test]
fn several_candidates_share_a_table_and_the_worst_decides() {
    let dir = with_candidates();
    dir.mrbench("compare base same base").exits(0);
    dir.mrbench("compare base unsure same").exits(3);
    let screen = dir
        .mrbench_in_80_columns("compare base unsure slow same")
        .exits(1)
        .prints("NEW 1: too noisy")
        .prints("NEW 2: regression")
        .prints("NEW 3: no regression")
        .out;
    let rows: Vec<_> = screen
        .lines()
        .filter(|line| line.contains("plain reg ") && line.contains("1 GiB"))
        .collect();
    assert!(
        matches!(rows[..], [row] if row.contains("? 1.") && row.contains('▲')),
        "{screen}"
    );
    let mail = dir.mrbench("compare base same slow --format mail").exits(1);
    assert!(mail.out.starts_with("mrbench: regression (the worst of 2"));
    let json = dir
        .mrbench("compare base slow same --format json")
        .exits(1)
        .json();
    assert_eq!(
        [&json["verdict"], &json["comparisons"][1]["verdict"]],
        ["regression", "no regression"]
    );
    dir.write(
        "both.csv",
        dir.mrbench("compare base slow same --format csv").out,
    );
    assert_eq!(
        dir.table("both.csv")
            .iter()
            .filter(|row| row["new_name"] == "same")
            .count(),
        84
    );
}

#[test]
fn sizes_and_ops_choose_what_is_judged() {
    let dir = with_candidates();
    dir.mrbench("compare base slow --strict --sizes 3000..1M")
        .exits(0)
        .prints("Only these were judged");
    dir.mrbench("compare base slow --strict --ops DEREG")
        .exits(0)
        .prints("judged: dereg.");
    dir.mrbench("compare base slow --ops reg --sizes 4K,3M..9M")
        .exits(1)
        .prints("4 MiB to 8 MiB");
    dir.mrbench("compare base slow --ops regs")
        .exits(2)
        .says("--ops regs")
        .says("plain reg; plain dereg");
    dir.mrbench("compare base slow --sizes 4K,2G..4G")
        .exits(2)
        .says("nothing to judge for --sizes 2 GiB to 4 GiB");
}

#[test]
fn what_is_named_and_cannot_be_judged_never_passes() {
    let dir = with_candidates();
    dir.mrbench("compare base same --modes plain")
        .exits(0)
        .prints("Only these were judged: plain.");
    let summary = dir.read("same/summary.csv");
    let less = summary.lines().filter(|line| !line.contains("contiguous"));
    dir.write("same/summary.csv", less.collect::<Vec<_>>().join("\n"));
    dir.mrbench("compare base same --modes plain,contiguous")
        .exits(2)
        .says("--modes contiguous");
    dir.mrbench("compare base same --modes plain,contiguous --strict")
        .exits(1);

    dir.write(
        "failed.csv",
        "mode,size_bytes,status,mean_ns\nplain,4096,ok,900\nplain,8192,failed,\n",
    );
    dir.write(
        "fixed.csv",
        "mode,size_bytes,status,mean_ns\nplain,4096,ok,900\nplain,8192,ok,9000\n",
    );
    dir.mrbench("compare failed.csv fixed.csv --sizes 4K,8K")
        .exits(2)
        .says("--sizes 8 KiB");
    dir.mrbench("compare failed.csv fixed.csv")
        .exits(0)
        .prints("BASE failed in 1 measurement");
}

#[test]
fn a_pull_request_gets_a_short_summary_and_a_mail_gets_the_conditions() {
    let dir = with_candidates();
    let markdown = dir
        .mrbench("compare base slow --format markdown")
        .exits(1)
        .out;
    let (open, folded) = markdown.split_once("<details>").unwrap();
    assert!(
        open.lines().count() <= 15 && !open.contains('|') && folded.contains("| plain reg"),
        "{markdown}"
    );
    let mail = dir
        .mrbench("compare base slow --format mail")
        .exits(1)
        .fits(72);
    mail.prints("before: CPU Example 9000; 1 run; boots not recorded;");
}

#[test]
fn bencher_gets_each_cell_in_its_own_unit() {
    let dir = Scratch::new();
    let printed = dir
        .mrbench(
            "sweep -d io_uring -s 4K --offset 0,8K --modes plain,odp --no-wait -o run --format bmf",
        )
        .exits(0)
        .says("io_uring, kernel")
        .json();
    let latency = &printed["reg/plain/4KiB"][0]["measures"]["latency"];
    let [lower, value, upper] =
        ["lower_value", "value", "upper_value"].map(|name| latency[name].as_f64().unwrap());
    assert!(
        lower <= value
            && value <= upper
            && (value - dir.median("run", "op=reg offset=0 mode=plain")).abs() < 0.1
    );
    assert!(printed["dereg/plain@8KiB/4KiB"].is_array() && printed["reg/odp/4KiB"].is_null());
    Synthetic {
        clock: "counted",
        ..Synthetic::default()
    }
    .write(&dir, "counts");
    dir.mrbench("report counts --out counts.json").exits(0);
    assert!(
        dir.read("counts.json").contains("instructions")
            && !dir.read("counts.json").contains("latency")
    );
}

#[test]
fn the_workflow_for_a_nic_ends_as_the_gate_does() {
    let dir = Scratch::new();
    let page = include_str!("../../docs/ci.md");
    let baseline = page
        .split("```sh\n")
        .nth(1)
        .unwrap()
        .split("```")
        .next()
        .unwrap();
    let (done, summary) = workflow(&dir, "cost on a NIC", &format!("git init -q\n{baseline}"));
    let verdicts = ["no regression", "regression", "", "too noisy to tell"];
    assert!(
        done.code != 2
            && summary.starts_with(&format!("### Verdict: {}", verdicts[done.code as usize])),
        "{done:?}\n{summary}"
    );
}
