//! Registering and deregistering for a long time, to see whether the cost or the footprint creeps.

use super::{Bench, Case, timed};
use crate::error::Result;
use crate::host::limits;
use crate::results::{Sheet, Tally, Window};
use std::time::Instant;

pub const OPS: [&str; 6] = [
    "reg",
    "dereg",
    "reg-early",
    "dereg-early",
    "reg-late",
    "dereg-late",
];
const WINDOWS: u64 = 20;

pub fn measure(bench: &Bench, case: &Case, sheet: &mut Sheet) -> Result<()> {
    let device = bench.device(case.mode)?;
    let buffer = bench.buffer(case, sheet)?;
    let target = bench.target(device, case, &buffer)?;
    let pace = bench.settings.pace;
    let mut calls = [Tally::preallocated(), Tally::preallocated()];
    let (mut closed, started) = (0, Instant::now());
    sheet.timeline.push(window(sheet, &calls, started));
    for index in pace.iterations() {
        let times = timed::pair(&target, 0)?;
        sheet.add(times);
        if index == 0 {
            continue;
        }
        calls
            .iter_mut()
            .zip(times)
            .for_each(|(tally, (_, ns))| tally.add(ns));
        // The share of the whole run that has passed, by count or by time.
        let passed = if pace.budget.is_zero() {
            index * WINDOWS / pace.most
        } else {
            (started.elapsed().as_nanos() * u128::from(WINDOWS) / pace.budget.as_nanos()) as u64
        };
        if passed > closed && passed < WINDOWS {
            closed = passed;
            close(bench, sheet, &mut calls, started);
        }
    }
    if calls[0].len() > 0 {
        close(bench, sheet, &mut calls, started);
    }
    Ok(())
}

fn window(sheet: &Sheet, calls: &[Tally; 2], started: Instant) -> Window {
    Window {
        mode: sheet.series[0].cell.mode.clone(),
        size: sheet.series[0].cell.size,
        elapsed_ns: started.elapsed().as_nanos() as u64,
        medians: calls.each_ref().map(|tally| tally.stats().median),
        pinned_bytes: limits::pinned_bytes(),
        mappings: limits::mappings(),
        ..Window::default()
    }
}

/// The window's calls become the `-late` cells, and the first window's the `-early` ones too.
fn close(bench: &Bench, sheet: &mut Sheet, calls: &mut [Tally; 2], started: Instant) {
    sheet.timeline.push(window(sheet, calls, started));
    for (op, tally) in calls.iter_mut().enumerate() {
        if sheet.timeline.len() == 2 {
            sheet.series[2 + op].repeated = tally.clone();
        }
        sheet.series[4 + op].repeated = std::mem::replace(tally, Tally::preallocated());
    }
    (bench.checkpoint)(sheet);
}
