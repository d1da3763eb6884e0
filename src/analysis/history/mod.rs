//! Runs in order of time: where the cost changed, and what else changed there.

mod levels;
mod trend;

pub use trend::{MOST_PARTING, Trend};

use crate::analysis::gate::capacity::without_result;
use crate::analysis::gate::device::{DeviceLoss, device_loss};
use crate::analysis::gate::pairing::is_control;
use crate::analysis::gate::verdict::Verdict;
use crate::analysis::runs::{Difference, differing_keys};
use crate::model::{Row, Run, Status, group_by};
use itertools::Itertools;
use jiff::Timestamp;
use std::collections::HashSet;

/// Steps and changes of the environment that lie within this many runs are taken as one event.
const NEARBY: usize = 2;

pub struct History {
    /// The one with the newest run comes first.
    pub series: Vec<Series>,
    /// The device that the newest run should have had, and the one that it fell back to.
    pub device_gone: Option<(String, String)>,
    /// 1 + the threshold.
    pub margin: f64,
}

/// The runs of one device and clock, from the oldest.
pub struct Series {
    pub runs: Vec<Run>,
    pub times: Vec<Timestamp>,
    pub trends: Vec<Trend>,
    pub events: Vec<Event>,
    /// False once the nightly runs have moved on to another device.
    pub is_current: bool,
}

/// A run at which the cost or the environment changed.
pub struct Event {
    pub run: usize,
    /// In the order of the trends.
    pub steps: Vec<Step>,
    pub changes: Vec<KeyChange>,
}

pub struct Step {
    /// Its place among the trends.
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
    pub fn of(runs: Vec<(Timestamp, Run)>, threshold: f64) -> Self {
        let margin = 1.0 + threshold / 100.0;
        let runs = runs
            .into_iter()
            .sorted_by_key(|(time, _)| *time)
            .collect_vec();
        let (_, newest) = &runs[runs.len() - 1];
        let device_gone = runs
            .iter()
            .rfind(|(_, run)| {
                run.clock() == newest.clock() && device_loss(run, newest) == Some(DeviceLoss::Gone)
            })
            .map(|(_, run)| (run.device().into(), newest.device().into()));

        let groups = group_by(runs, |(_, run)| (run.device().to_owned(), run.clock()));
        let mut series = groups
            .into_values()
            .map(|runs| Series::of(runs, margin))
            .collect_vec();
        series.sort_by_key(|series| std::cmp::Reverse(series.times.last().copied()));
        let night_before = series[0].times.iter().rev().nth(1).copied();
        for series in &mut series {
            series.is_current = series.times.last().copied() >= night_before;
        }
        Self {
            series,
            device_gone,
            margin,
        }
    }

    pub fn verdict(&self) -> Verdict {
        let current = self.series.iter().filter(|series| series.is_current);
        let verdicts = current.map(|series| series.verdict(self.margin));
        let gone = self.device_gone.is_some().then_some(Verdict::Regression);
        verdicts
            .chain(gone)
            .fold(Verdict::NoRegression, Verdict::max)
    }
}

impl Series {
    fn of(runs: Vec<(Timestamp, Run)>, margin: f64) -> Self {
        let (times, runs): (_, Vec<_>) = runs.into_iter().unzip();
        let trends = Trend::all(&runs, margin);
        Self {
            events: events(&runs, &trends),
            times,
            runs,
            trends,
            is_current: true,
        }
    }

    pub fn newest(&self) -> &Run {
        &self.runs[self.runs.len() - 1]
    }

    /// The trends whose newest level is worse than an earlier one.
    pub fn regressions(&self, margin: f64) -> impl Iterator<Item = &Trend> {
        self.above_best(margin)
            .filter(|trend| !trend.may_be_the_host)
    }

    /// Those that would be regressions, had the host not been slower too.
    pub fn doubted(&self, margin: f64) -> impl Iterator<Item = &Trend> {
        self.above_best(margin)
            .filter(|trend| trend.may_be_the_host)
    }

    fn above_best(&self, margin: f64) -> impl Iterator<Item = &Trend> {
        self.trends
            .iter()
            .filter(move |trend| self.is_in_newest(trend) && trend.above_best() > margin)
    }

    /// The trends in which the newest run looks slower, with too few runs to know their scatter.
    pub fn unsettled(&self, margin: f64) -> impl Iterator<Item = &Trend> {
        self.trends.iter().filter(move |trend| {
            self.is_in_newest(trend)
                && trend.known_scatter().is_none()
                && trend.newest_ratio() > Some(margin)
        })
    }

    /// The trends that earlier runs have, and the newest does not.
    pub fn lacking(&self) -> impl Iterator<Item = &Trend> {
        self.trends.iter().filter(|trend| !self.is_in_newest(trend))
    }

    fn is_in_newest(&self, trend: &Trend) -> bool {
        trend.runs.last() == Some(&(self.runs.len() - 1))
    }

    /// The newest run's failed rows that an earlier run measured.
    pub fn now_failing(&self) -> Vec<&Row> {
        let failed = self
            .newest()
            .rows
            .iter()
            .filter(|row| row.status == Status::Failed);
        let mut failed = failed.filter(|row| !is_control(&row.cell)).collect_vec();
        if !failed.is_empty() {
            let good = self
                .runs
                .iter()
                .flat_map(|run| &run.rows)
                .filter(|row| row.is_ok());
            let measured: HashSet<_> = good.map(|row| without_result(&row.cell)).collect();
            failed.retain(|row| measured.contains(&without_result(&row.cell)));
        }
        failed
    }

    fn verdict(&self, margin: f64) -> Verdict {
        if self.regressions(margin).next().is_some() || !self.now_failing().is_empty() {
            Verdict::Regression
        } else if self
            .unsettled(margin)
            .chain(self.doubted(margin))
            .next()
            .is_some()
        {
            Verdict::TooNoisy
        } else {
            Verdict::NoRegression
        }
    }
}

fn events(runs: &[Run], trends: &[Trend]) -> Vec<Event> {
    let steps = trends.iter().enumerate().flat_map(|(trend, own)| {
        own.steps()
            .map(move |(run, ratio)| Step { trend, run, ratio })
    });
    let mut steps = steps.sorted_by_key(|step| step.run).collect_vec();
    let mut events = Vec::new();
    // The run at which most trends step takes in the steps around it, and so on with the rest.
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

fn key_changes(runs: &[Run]) -> impl Iterator<Item = KeyChange> {
    (1..runs.len()).flat_map(|run| {
        let differences = differing_keys(&[&runs[run - 1].environment, &runs[run].environment]);
        differences
            .into_iter()
            .map(move |difference| KeyChange { run, difference })
    })
}
