//! What the commands print, to the letter. After a change that is meant, run these with
//! `INSTA_UPDATE=always` and read the difference in git.

use crate::common::*;

/// Pins the exit code and both outputs, under a name made from the command line.
fn pin(dir: &Scratch, line: &str) {
    let mut command = dir.mrbench_command(line);
    let mut done = Done::of(command.env("COLUMNS", "80").env_remove("MRBENCH_MIRROR"));
    if !line.contains("--format") || line.ends_with("table") {
        done = done.fits(80);
    }
    pin_text(
        line,
        &format!("exit {}\n{}{}", done.code, done.err, done.out),
    );
}

fn pin_text(line: &str, text: &str) {
    let words = line
        .split(|c: char| !c.is_ascii_alphanumeric())
        .filter(|word| !word.is_empty());
    let name = words.collect::<Vec<_>>().join("_");
    insta::with_settings!({ prepend_module_to_snapshot => false }, {
        insta::assert_snapshot!(name, text, &format!("mrbench {line}"));
    });
}

#[test]
fn help() {
    let dir = Scratch::new();
    let top = dir.mrbench("--help").out;
    let listed = top
        .lines()
        .filter_map(|line| line.strip_prefix("  ")?.split(' ').next());
    let commands: Vec<_> = listed.filter(|name| !name.is_empty()).collect();
    assert!(commands.len() >= 21, "{commands:?}");
    pin(&dir, "--help");
    for command in commands {
        pin(&dir, &format!("{command} --help"));
    }
}

#[test]
fn compare() {
    let dir = Scratch::with_released_runs();
    let kernels = "kernels/6.1.0-59-amd64 kernels/6.12.122+deb13-amd64";
    for sides in ["sweep-a sweep-b", kernels] {
        for format in ["table", "markdown", "csv", "json", "mail"] {
            pin(&dir, &format!("compare {sides} --format {format}"));
        }
    }
    for sides in [
        "sweep-a sweep-cold",
        "sweep-a sweep-a --modes plain:contiguous",
        "sweep-a/summary.csv sweep-cold/summary.csv",
        "sweep-a incomplete",
        "sweep-a criterion",
        "sweep-failed alts.log",
        "sweep-a held",
        "sweep-a remap",
        "ceiling ceiling-half",
        "first-access first-access",
        "remap remap-reuse",
        "threads threads",
        "held held",
        "fleet/node0-rank0 fleet",
        "fleet fleet",
    ] {
        pin(&dir, &format!("compare {sides}"));
    }
}

#[test]
fn report() {
    let dir = Scratch::with_released_runs();
    // `pictures` checks the facts in the reports of the other workloads.
    for (runs, file) in [("sweep-failed", "report.html"), ("kernels", "chart.svg")] {
        let line = format!("report {runs} -o {file}");
        dir.mrbench(&line).exits(0);
        pin_text(&line, &dir.read(file));
    }
}

#[test]
fn advise() {
    let dir = Scratch::with_released_runs();
    for runs in ["sweep-a threads", "kernels"] {
        for format in ["table", "markdown", "json"] {
            pin(&dir, &format!("advise {runs} --format {format}"));
        }
    }
    for runs in ["threads -s 64M", "sweep-a sweep-cold", "reopen"] {
        pin(&dir, &format!("advise {runs}"));
    }
}

#[test]
fn history() {
    let dir = Scratch::with_released_runs();
    for format in ["table", "markdown", "json"] {
        pin(&dir, &format!("history kernels --format {format}"));
    }
}

#[test]
fn fleet() {
    let dir = Scratch::with_released_runs();
    for format in ["table", "markdown", "csv", "json"] {
        pin(&dir, &format!("fleet fleet --format {format}"));
    }
    pin(&dir, "fleet sweep-a incomplete");
}
