//! Running the commands of docs/walk-throughs.md as they stand.

use super::{Done, MRBENCH, ROOT, Scratch};
use std::path::Path;

/// Runs each line of the section whose heading starts so, in a terminal of 80 columns. A line must
/// exit with 0, or with a code that its comment names after "exits".
pub fn walk_through(dir: &Scratch, heading: &str) -> Vec<Done> {
    let page = include_str!("../../docs/walk-throughs.md");
    let section = page
        .split("\n## ")
        .find(|section| section.starts_with(heading))
        .unwrap();
    let blocks = section
        .split("```sh\n")
        .skip(1)
        .map(|block| block.split("```").next().unwrap());
    let programs = Path::new(MRBENCH).parent().unwrap().display();
    let path = format!(
        "{programs}:{}:{}",
        dir.path("").display(),
        std::env::var("PATH").unwrap()
    );
    std::os::unix::fs::symlink(format!("{ROOT}/plot"), dir.path("plot")).unwrap();
    std::os::unix::fs::symlink(format!("{ROOT}/tests/common/srun.sh"), dir.path("srun")).unwrap();
    let steps = blocks.flat_map(str::lines).map(|line| {
        let mut shell = dir.command("sh");
        shell
            .args(["-c", line])
            .envs([("PATH", path.as_str()), ("COLUMNS", "80")]);
        // Lets mpirun start as root, and with more ranks than cores.
        for name in [
            "ALLOW_RUN_AS_ROOT",
            "ALLOW_RUN_AS_ROOT_CONFIRM",
            "MCA_rmaps_base_oversubscribe",
        ] {
            shell.env(format!("OMPI_{name}"), "1");
        }
        let done = Done::of(&mut shell);
        let codes = line.split_once("# exits").map_or("0", |(_, codes)| codes);
        assert!(codes.contains(&done.code.to_string()), "{line}: {done:?}");
        done.fits(80)
    });
    steps.collect()
}

/// Runs the script of a workflow in docs/ci.md as GitHub would, after the shell commands in `before`. Its sweeps are kept small.
/// Returns the step's summary too.
pub fn workflow(dir: &Scratch, name: &str, before: &str) -> (Done, String) {
    let page = include_str!("../../docs/ci.md");
    let step = page
        .split(name)
        .nth(1)
        .unwrap()
        .split("run: |\n")
        .nth(1)
        .unwrap();
    let script = step
        .lines()
        .take_while(|line| line.starts_with("          "))
        .collect::<Vec<_>>()
        .join("\n");
    let small = format!(
        r#"mrbench() {{ case "$*" in *--baseline*) set -- "$@" --no-wait --give-up-after 5s;; sweep*) set -- "$@" -s 4K,8K --no-wait;; lab*) set -- "$@" --modes plain;; esac; {MRBENCH} "$@"; }}"#
    );
    let mut shell = dir.command("bash");
    shell.args(["-ec", &[&small, before, &script].join("\n")]);
    let done = Done::of(shell.envs([("GITHUB_STEP_SUMMARY", "summary.md"), ("KERNEL", "6.18")]));
    (done, dir.read("summary.md"))
}
