//! Runs in order of time: where the cost changed, and what else changed there.

mod levels;
mod newest;
mod trend;

pub use newest::Sides;
pub use trend::Trend;

use crate::analysis::gate::device::{DeviceLoss, device_loss};
use crate::analysis::gate::verdict::{Criteria, Verdict};
use crate::analysis::runs::{Difference, ONE_NIGHT, PooledRuns, differing_keys, nights_by_host};
use crate::device;
use crate::model::{Run, group_by};
use itertools::Itertools;
use jiff::Timestamp;
use std::cmp::Reverse;

/// Steps and changes of the environment that lie within this many runs are taken as one event.
const NEARBY: usize = 2;

type Night = (Timestamp, PooledRuns);

pub struct History {
    /// The worst verdict comes first, and of equal ones the series with the newest run.
    pub series: Vec<Series>,
    pub criteria: Criteria,
}

/// The runs of one host, device and clock, from the oldest.
pub struct Series {
    /// `None` if the history has only one host.
    pub host: Option<String>,
    /// `None` for a series that is not current, and for a new host.
    pub verdict: Option<Verdict>,
    /// The device that the host's newest run should have had, and how it was lost.
    pub lost_device: Option<(String, DeviceLoss)>,
    /// Whether the host has no run from the newest night, or this device has stopped while another goes on.
    pub is_absent: bool,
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
    /// `nights` is not empty.
    pub fn of(mut nights: Vec<Night>, criteria: Criteria) -> Self {
        nights.sort_by_key(|(time, _)| *time);
        let latest = nights[nights.len() - 1].0;
        let hosts = nights_by_host(nights);
        let has_several = hosts.len() > 1;
        let series = hosts.into_iter().flat_map(|(host, nights)| {
            Series::of_host(has_several.then_some(host), nights, latest, &criteria)
        });
        let mut series = series.collect_vec();
        series.sort_by_key(|it| Reverse((it.verdict, it.times.last().copied())));
        Self { series, criteria }
    }

    /// `None` if every host is new.
    pub fn verdict(&self) -> Option<Verdict> {
        self.series[0].verdict
    }
}

/// The nights of each device and clock. A device that first appears after the last night of another of its kind is taken for
/// that device under a new name.
fn by_device(nights: Vec<Night>) -> Vec<Vec<Night>> {
    let kind = |(_, night): &Night| (night.clock(), device::kind_of(&night.run).map(|it| it.name));
    let groups = group_by(nights, |(_, it)| (it.run.device().to_owned(), it.clock()));
    let mut devices: Vec<Vec<Night>> = Vec::new();
    for later in groups.into_values() {
        let is_its_past = |last: &Night| {
            last.0 < later[0].0
                && kind(last) == kind(&later[0])
                && !last.1.run.took_turns_with(&later[0].1.run)
        };
        let pasts = devices
            .iter_mut()
            .filter(|nights| nights.last().is_some_and(is_its_past));
        // Of several, the one that ended last, and then the first by its place.
        match pasts.min_by_key(|nights| Reverse(nights[nights.len() - 1].0)) {
            Some(nights) => nights.extend(later),
            None => devices.push(later),
        }
    }
    devices
}

/// Whether a device that used to be measured beside another has now paused for longer than ever. Both lists of times rise.
fn has_stopped(own: &[Timestamp], other: &[Timestamp]) -> bool {
    let (last, newest) = (own[own.len() - 1], other[other.len() - 1]);
    let pauses = own
        .iter()
        .tuple_windows()
        .map(|(&a, b)| b.duration_since(a));
    let pause = newest.duration_since(last);
    last.duration_until(other[0]) < ONE_NIGHT
        && pauses
            .max()
            .is_some_and(|longest| pause >= longest.max(ONE_NIGHT))
}

impl Series {
    /// The series of one host, each with its verdict. `latest` is the time of the newest run of any host.
    fn of_host(
        host: Option<String>,
        nights: Vec<Night>,
        latest: Timestamp,
        criteria: &Criteria,
    ) -> Vec<Self> {
        let (time, PooledRuns { run: newest, .. }) = &nights[nights.len() - 1];
        let is_absent = latest.duration_since(*time) >= ONE_NIGHT;
        let earlier = nights
            .iter()
            .map(|(_, it)| &it.run)
            .filter(|run| run.clock() == newest.clock());
        let losses =
            earlier.filter_map(|run| Some((run.device().to_owned(), device_loss(run, newest)?)));
        let lost_device = losses.max_by_key(|(_, loss)| *loss == DeviceLoss::Gone);
        let is_new = host.is_some() && time.duration_since(nights[0].0) < ONE_NIGHT;

        let series = by_device(nights)
            .into_iter()
            .map(|nights| Self::of(nights, criteria));
        let mut series = series
            .sorted_by_key(|it| Reverse(it.times.last().copied()))
            .collect_vec();
        let newest_times = series[0].times.clone();
        let night_before = newest_times.iter().rev().nth(1);
        series[0].lost_device = lost_device;
        for (place, own) in series.iter_mut().enumerate() {
            own.host = host.clone();
            own.is_current = own.times.last() >= night_before;
            own.is_absent = match place {
                0 => is_absent,
                _ => has_stopped(&own.times, &newest_times),
            };
            let verdict = own.sides.as_ref().map(Sides::verdict);
            let verdict = verdict
                .or((!is_new).then_some(Verdict::TooNoisy))
                .filter(|_| own.is_current);
            own.verdict = verdict.max(match own.lost_device {
                Some((_, DeviceLoss::Gone)) => Some(Verdict::Regression),
                _ if criteria.strict && (own.is_absent || own.lost_device.is_some()) => {
                    Some(Verdict::Regression)
                }
                _ => own.is_absent.then_some(Verdict::TooNoisy),
            });
        }
        series
    }

    fn of(runs: Vec<Night>, criteria: &Criteria) -> Self {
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
            host: None,
            verdict: None,
            lost_device: None,
            is_absent: false,
        }
    }

    /// Whether a change of the environment that has no step beside it can be said to have left the cost as it was.
    pub fn shows_every_step(&self) -> bool {
        let has_steps = self.events.iter().any(|event| !event.steps.is_empty());
        self.runs.len() >= levels::ENOUGH_TO_TELL_NOISE
            && (has_steps || self.verdict <= Some(Verdict::NoRegression))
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
