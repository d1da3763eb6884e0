//! The guest's end of the lab's plugin: marks each call, and takes the median call's counts.

use super::stages;
use crate::model::{Context, Error, Op, Profile, Result, StackCost, group_by};
use crate::sys::stopwatch::{Findings, Probe};
use itertools::Itertools;
use std::cell::RefCell;
use std::hint::black_box;
use std::ops::Range;
use std::path::PathBuf;

/// Set by the lab: the file that the plugin writes.
pub const CALLS_VARIABLE: &str = "MRBENCH_LAB_CALLS";

/// The plugin looks for an instruction that loads one of these.
const BEGIN: u64 = u64::from_le_bytes(*b"mrbench<");
const END: u64 = u64::from_le_bytes(*b"mrbench>");

struct Counted {
    file: PathBuf,
    /// Each call's op and time, in the file's order.
    calls: RefCell<Vec<(Op, u64)>>,
}

pub fn start() -> Result<Box<dyn Probe>> {
    let file = PathBuf::from(std::env::var_os(CALLS_VARIABLE).unwrap_or_default());
    // A measuring process that died may have left its calls in the file.
    std::fs::write(&file, "").tried_on("empty", &file)?;
    Ok(Box::new(Counted {
        file,
        calls: RefCell::new(Vec::with_capacity(256)),
    }))
}

impl Probe for Counted {
    fn before(&self, _: &Op) {
        black_box(BEGIN);
    }

    fn after(&self, op: &Op, span: Range<u64>) {
        black_box(END);
        self.calls
            .borrow_mut()
            .push((op.clone(), span.end - span.start));
    }

    /// The file is read only now, because reading it earlier would disturb the calls.
    fn take_findings(&self) -> Result<Findings> {
        let calls = self.calls.borrow_mut().drain(..).collect_vec();
        let text = std::fs::read_to_string(&self.file).tried_on("read", &self.file)?;
        std::fs::write(&self.file, "").tried_on("empty", &self.file)?;
        Ok(Findings {
            profiles: median_calls(calls, &text)?,
            ..Findings::default()
        })
    }
}

fn median_calls(calls: Vec<(Op, u64)>, text: &str) -> Result<Vec<(Op, Profile)>> {
    let counts = text.split_terminator("\n\n").collect_vec();
    if counts.len() != calls.len() || counts.iter().any(|lines| lines.trim().is_empty()) {
        return Err(
            Error::new("the plugin did not see the calls read the clock")
                .hint("it needs the TSC clock source and the vDSO; check --append"),
        );
    }
    let mut profiles = Vec::new();
    for (op, mut own) in group_by(calls.into_iter().zip(counts), |((op, _), _)| op.clone()) {
        // As in the statistics, the first call is kept apart.
        let repeated = &mut own[1..];
        repeated.sort_by_key(|&((_, ns), _)| ns);
        if let Some(((_, ns), lines)) = repeated.get(repeated.len() / 2) {
            profiles.push((op, profile(lines, *ns)));
        }
    }
    Ok(profiles)
}

/// `ns` is what the call took on the counted clock, which also runs while the CPU is idle. The plugin cannot read that clock,
/// so each time that the CPU went idle gets an equal share of what the instructions leave.
fn profile(lines: &str, ns: u64) -> Profile {
    let lines = lines.lines().filter_map(|line| line.split_once(' '));
    let costs =
        lines.map(|(count, stack)| stages::cost(stack.split(';'), count.parse().unwrap_or(0.0)));
    let (mut sleeps, work): (Vec<_>, Vec<_>) = costs.partition(StackCost::is_off_cpu);
    let sum = |costs: &[StackCost]| costs.iter().map(|cost| cost.ns).sum::<f64>();
    let each = (ns as f64 - sum(&work)).max(0.0) / sum(&sleeps);
    sleeps.iter_mut().for_each(|sleep| sleep.ns *= each);
    work.into_iter().chain(sleeps).collect()
}

#[test]
fn the_median_call_is_taken_and_only_a_sleep_is_off_the_cpu() {
    let calls = [900, 30, 10, 20].map(|ns| (Op::REG, ns)).to_vec();
    let text = "900 a\n\n30 a\n\n10 a\n\n15 a\n4 a;b\n\n";
    assert_eq!(
        median_calls(calls.clone(), text).unwrap()[0].1.stacks()[0].ns,
        15.0
    );
    assert!(median_calls(calls, "\n\n\n\n").is_err());
    let asleep = profile(
        "15 a\n1 a;[off the CPU]\n4 [other tasks];b\n2 c;[off the CPU]",
        100,
    );
    assert_eq!(
        asleep.off_cpu().iter().map(|it| it.ns).collect_vec(),
        [27.0, 54.0]
    );
}
