//! What goes under a patch's commit message.

use super::document::Document;
use crate::analysis::PooledRuns;
use crate::device;
use crate::model::{Environment, Mode, Run};
use crate::workload::modes;
use itertools::Itertools;

pub const WIDTH: usize = 72;

/// ASCII, with no line too long, and none that git would take for a comment or a patch's start.
pub fn plain(text: &str) -> String {
    let mut plain = String::new();
    for line in text.lines() {
        let mut line: String = line.chars().map(ascii).collect();
        if ["#", "---", "diff ", "Index: ", "From "]
            .iter()
            .any(|start| line.starts_with(start))
        {
            line.insert(0, ' ');
        }
        while line.len() > WIDTH {
            plain += &line[..WIDTH];
            plain.push('\n');
            line.replace_range(..WIDTH, "  ");
        }
        plain += &(line + "\n");
    }
    plain
}

fn ascii(c: char) -> char {
    match c {
        'µ' => 'u',
        '×' => 'x',
        _ if c.is_ascii() => c,
        _ => '?',
    }
}

/// What was measured, for a reader who has never seen mrbench.
pub fn introduce<'a>(run: &Run, measured: impl Iterator<Item = &'a Mode>, document: &mut Document) {
    let calls = device::kind_of(run).map_or(device::VERBS_CALLS, |kind| kind.timed_calls);
    let mut text = format!(
        "mrbench measures registering (reg) and deregistering (dereg) memory, here with {calls}."
    );
    if run.facts.lab.is_some() {
        text += " The kernel ran in QEMU, and its RDMA device was Soft-RoCE (rdma_rxe).";
    }
    if !run.clock().is_time() {
        text += " The figures are not times. They are the instructions that one call executes, \
                 in user space and in the kernel.";
    }
    document.paragraph(text);
    let listed = modes::listed();
    let known = measured.unique().filter(|mode| listed.contains(mode));
    document.list(known.map(|mode| format!("{mode}: {}", modes::help(mode))));
}

/// What a reviewer asks about two kernels: their compilers, how their configurations differ, and what emulated them.
pub fn builds(sides: &[&PooledRuns], document: &mut Document) {
    let fact = |name: &str, key: &str| {
        let values = sides.iter().map(|side| side.run.environment.get(key));
        values.clone().flatten().next()?;
        let values = values
            .map(|it| it.unwrap_or("not recorded"))
            .dedup()
            .collect_vec();
        Some(match values[..] {
            [before, after] => format!("{name} before: {before}; after: {after}"),
            _ => format!("{name}: {}", values[0]),
        })
    };
    let configs = sides
        .iter()
        .map(|side| side.run.facts.kernel_config.as_ref());
    let config = configs.collect_tuple().and_then(|(before, after)| {
        let only = |role: &str, own: &[String], other: &[String]| {
            let names = own.iter().filter(|it| !other.contains(it)).join(", ");
            (!names.is_empty()).then(|| format!("set only {role}: {names}"))
        };
        let parts = [
            only("before", before?, after?),
            only("after", after?, before?),
        ];
        let parts = parts
            .into_iter()
            .flatten()
            .pad_using(1, |_| "the same".into())
            .join("; ");
        Some(format!("CONFIG options that bear on pinning: {parts}"))
    });
    let lines = [
        fact("kernel compiler", Environment::COMPILER),
        config,
        fact("QEMU", Environment::QEMU),
    ];
    document.list(lines.into_iter().flatten());
}

pub fn commands(sides: &[&PooledRuns], document: &mut Document) {
    let commands: Option<Vec<_>> = sides
        .iter()
        .map(|side| side.run.facts.command.clone())
        .collect();
    match commands {
        Some(commands) => {
            document.paragraph("Measured with:");
            commands
                .into_iter()
                .unique()
                .for_each(|line| document.command(line));
        }
        None => document.paragraph("The command that measured this was not recorded."),
    }
}

#[test]
fn any_text_becomes_fit_for_a_commit_message() {
    let text = plain(&format!("3 µs é\n--- a\n#1\n{}", "x".repeat(150)));
    assert!(text.starts_with("3 us ?\n --- a\n #1\n"));
    assert!(text.lines().all(|line| line.len() <= WIDTH) && text.matches('x').count() == 150);
}
