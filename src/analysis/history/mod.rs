//! Runs in order of time: where the cost changed, and what else changed there.

mod levels;
mod newest;
mod trend;

pub use newest::Sides;
pub use trend::Trend;

use crate::analysis::gate::device::{DeviceLoss, device_loss};
use crate::analysis::gate::verdict::{Criteria, Verdict};
use crate::analysis::runs::{Difference, PooledRuns, differing_keys};
use crate::model::{Run, group_by};
use itertools::Itertools;
use jiff::Timestamp;

/// Steps and changes of the environment that lie within this many runs are taken as one event.
const NEARBY: usize = 2;

pub struct History {
    /// The series with the newest run comes first.
    pub series: Vec<Series>,
    /// The device that the newest run should have had, and how it was lost.
    pub lost_device: Option<(String, DeviceLoss)>,
    pub criteria: Criteria,
}

/// The runs of one device and clock, from the oldest.
pub struct Series {
    /// The runs of one `--runs` count as one.
    pub runs: Vec<PooledRuns>,
    pub times: Vec<Timestamp>,
    pub trends: Vec<Trend>,
    pub events: Vec<Event>,
    /// False once the nightly runs have moved on to another device.
    pub is_current: bool,
    /// The comparison that judges the newest run. None if that is the only run.
    pub sides: Option<Sides>,
}

/// A run at which the cost or the environment changed.
pub struct Event {
    pub run: usize,
    /// In the order of the trends.
    pub steps: Vec<Step>,
    pub changes: Vec<KeyChange>,
}

pub struct Step {
    /// The index of its trend.
    pub trend: usize,
    pub run: usize,
    pub ratio: f64,
}

pub struct KeyChange {
    /// The first run with the new value.
    pub run: usize,
    /// The value before, and after.
    pub difference: Difference,
}

impl History {
    /// `runs` is not empty.
    pub fn of(mut runs: Vec<(Timestamp, PooledRuns)>, criteria: Criteria) -> Self {
        runs.sort_by_key(|(time, _)| *time);
        let newest = &runs[runs.len() - 1].1.run;
        let earlier = runs
            .iter()
            .map(|(_, it)| &it.run)
            .filter(|run| run.clock() == newest.clock());
        let losses =
            earlier.filter_map(|run| Some((run.device().to_owned(), device_loss(run, newest)?)));
        let lost_device = losses.max_by_key(|(_, loss)| *loss == DeviceLoss::Gone);
        let groups = group_by(runs, |(_, it)| (it.run.device().to_owned(), it.clock()));
        let mut series = groups
            .into_values()
            .map(|runs| Series::of(runs, &criteria))
            .collect_vec();
        series.sort_by_key(|series| std::cmp::Reverse(series.times.last().copied()));
        let night_before = series[0].times.iter().rev().nth(1).copied();
        for series in &mut series {
            series.is_current = series.times.last().copied() >= night_before;
        }
        Self {
            series,
            lost_device,
            criteria,
        }
    }

    pub fn verdict(&self) -> Verdict {
        let current = self.series.iter().filter(|series| series.is_current);
        let verdicts = current.map(|series| {
            series
                .sides
                .as_ref()
                .map_or(Verdict::TooNoisy, Sides::verdict)
        });
        let is_lost = self
            .lost_device
            .as_ref()
            .is_some_and(|(_, loss)| *loss == DeviceLoss::Gone || self.criteria.strict);
        verdicts
            .chain(is_lost.then_some(Verdict::Regression))
            .fold(Verdict::NoRegression, Verdict::max)
    }
}

impl Series {
    fn of(runs: Vec<(Timestamp, PooledRuns)>, criteria: &Criteria) -> Self {
        let (times, runs): (_, Vec<_>) = runs.into_iter().unzip();
        let plain = runs.iter().map(|it| &it.run).collect_vec();
        let trends = Trend::of_bands(&plain, criteria.margin());
        let events = events(&plain, &trends);
        let of_bands = events.iter().filter(|event| !event.steps.is_empty());
        let mut steps = of_bands.map(|event| event.run).collect_vec();
        // Counts have no noise, so a step at one size is real, even if its band hardly moves.
        if !runs[0].clock().is_time() {
            let sizes = Trend::of_sizes(&plain, criteria.margin());
            steps.extend(sizes.iter().flat_map(Trend::steps).map(|(run, _)| run));
        }
        Self {
            sides: Sides::deciding(
                &runs,
                &steps.into_iter().sorted().dedup().collect_vec(),
                criteria,
            ),
            events,
            times,
            runs,
            trends,
            is_current: true,
        }
    }

    pub fn newest(&self) -> &Run {
        &self.runs[self.runs.len() - 1].run
    }
}

fn events(runs: &[&Run], trends: &[Trend]) -> Vec<Event> {
    let steps = trends.iter().enumerate().flat_map(|(trend, own)| {
        own.steps()
            .map(move |(run, ratio)| Step { trend, run, ratio })
    });
    let mut steps = steps.sorted_by_key(|step| step.run).collect_vec();
    let mut events = Vec::new();
    // Each event is centred on the run at which most trends step, and takes in the steps near it.
    while let Some(run) = busiest(&steps) {
        let near = steps.extract_if(.., |step| step.run.abs_diff(run) <= NEARBY);
        events.push(Event {
            run,
            steps: near.sorted_by_key(|step| step.trend).collect(),
            changes: Vec::new(),
        });
    }
    for change in key_changes(runs) {
        let distance = |event: &Event| event.run.abs_diff(change.run);
        let candidates = events
            .iter_mut()
            .filter(|event| distance(event) <= if event.steps.is_empty() { 0 } else { NEARBY });
        match candidates.min_by_key(|event| distance(event)) {
            Some(event) => event.changes.push(change),
            None => events.push(Event {
                run: change.run,
                steps: Vec::new(),
                changes: vec![change],
            }),
        }
    }
    events.sort_by_key(|event| event.run);
    events
}

/// `steps` is sorted by run.
fn busiest(steps: &[Step]) -> Option<usize> {
    let by_run = steps.chunk_by(|a, b| a.run == b.run);
    by_run
        .max_by_key(|steps| steps.len())
        .map(|steps| steps[0].run)
}

fn key_changes(runs: &[&Run]) -> impl Iterator<Item = KeyChange> {
    (1..runs.len()).flat_map(|run| {
        let differences = differing_keys(&[&runs[run - 1].environment, &runs[run].environment]);
        differences
            .into_iter()
            .map(move |difference| KeyChange { run, difference })
    })
}
