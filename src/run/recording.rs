//! A run that is under way: what has been measured so far, kept in step with its folder.

use super::placements::Placements;
use super::protocol::Outcome;
use super::record::Record;
use super::{destination, environment};
use crate::device::Info;
use crate::model::{
    Environment, Layout, Measurement, NaturalFactor, Result, Row, Run, Tally, Window,
};
use crate::store::{FORMAT, Folder, STORED_CALLS, read};
use crate::sys::{console, host};
use crate::workload::Plan;
use std::time::{Duration, Instant};

pub struct Recording {
    folder: Folder,
    environment: Environment,
    pub(super) record: Record,
    timeline: Vec<Window>,
    control_loop: Tally,
    /// `None` until a case has asked for the fixed layout.
    layout: Option<Layout>,
    /// How much of its patience the run has spent on calls that kept waiting for a CPU.
    pub(super) retaken: Duration,
    /// The cases that criterion has finished with. Their later rounds count only towards the best round.
    pub(super) benchmarked: Vec<usize>,
    placements: Placements,
    /// The number of rounds. It can exceed the plan's, see [`Plan::overtime`].
    rounds: u64,
    next_save: Instant,
}

impl Recording {
    /// Claims a folder for each of the plan's devices, and starts a run in it, marked incomplete.
    pub(super) fn begin_all(plan: &Plan) -> Result<Vec<Self>> {
        let folders = plan.devices.iter().zip(destination::claim(plan)?);
        folders
            .map(|(device, folder)| Self::begin(plan, device, folder))
            .collect()
    }

    pub(super) fn begin(plan: &Plan, device: &Info, mut folder: Folder) -> Result<Self> {
        let mut environment = Environment::default();
        environment.set("format", FORMAT);
        environment.set("complete", false);
        environment.set(Environment::SUMMARY_ROWS, "");
        environment::record(plan, device, &mut environment);
        let mut memories = plan
            .cases
            .iter()
            .flat_map(|it| plan.settings.memory(&it.mode));
        let has_base_pages = memories.any(|it| !it.is_huge() && it.require_host().is_ok());
        environment.set_or_empty(Layout::KEY, has_base_pages.then(|| Layout::Natural.name()));
        let template = Row {
            device: device.name.clone(),
            kernel: host::kernel(),
            clock: host::clock(),
            ..Row::default()
        };
        folder.save_environment(&environment)?;
        folder.save_summary(std::iter::empty())?;
        folder.append_samples(0, [])?;
        if folder.is_stored() {
            destination::tell_lab(&folder.path)?;
        }
        Ok(Self {
            folder,
            environment,
            record: Record::new(template),
            timeline: Vec::new(),
            control_loop: Tally::default(),
            layout: None,
            retaken: Duration::ZERO,
            benchmarked: Vec::new(),
            placements: Placements::default(),
            rounds: plan.rounds,
            next_save: Instant::now(),
        })
    }

    /// Adds to the environment record, or corrects it.
    pub(super) fn amend(&mut self, facts: &Environment) -> Result<()> {
        self.environment.extend(facts);
        self.folder.save_environment(&self.environment)
    }

    /// Stores one round of the case at index `case` of the plan.
    pub fn add(&mut self, case: usize, round: u64, measurement: &Measurement) -> Result<()> {
        self.rounds = self.rounds.max(round);
        self.retaken += measurement.retaken;
        if self.benchmarked.contains(&case) {
            self.record.add_to_best_round(case, measurement);
            return Ok(());
        }
        self.record.add(case, measurement);
        if let Some(layout) = measurement.layout.filter(|&it| Some(it) > self.layout) {
            self.layout = Some(layout);
            self.environment.set(Layout::KEY, layout.name());
            self.folder.save_environment(&self.environment)?;
        }
        let calls = measurement.series.iter().flat_map(|series| {
            series
                .repeated
                .subset(STORED_CALLS)
                .into_iter()
                .map(|calls| (&series.cell, calls))
        });
        self.folder.append_samples(round, calls)?;
        if let Some((case, placement)) = self.placements.add(round, measurement) {
            self.folder.append_placement(case, &placement)?;
        }
        if !measurement.timeline.is_empty() {
            let windows = measurement.timeline.iter().map(|window| Window {
                round,
                ..window.clone()
            });
            let windows: Vec<_> = windows.collect();
            self.folder.append_timeline(&windows)?;
            self.timeline.extend(windows);
        }
        if !self.folder.is_stored() && self.record.rows().any(super::is_a_result) {
            self.save()?;
            self.folder.replace_earlier_run()?;
            destination::tell_lab(&self.folder.path)
        } else if Instant::now() >= self.next_save {
            self.save()
        } else {
            Ok(())
        }
    }

    pub(super) fn add_control(&mut self, round: u64, outcome: &Outcome) -> Result<()> {
        let Some((series, ns)) = outcome.measurement.series.first().zip(outcome.control_ns) else {
            return Ok(());
        };
        self.control_loop.add(ns);
        self.folder.append_control(round, &series.cell, ns)
    }

    /// Returns the run even if it could not be saved, so that it can still be printed. Its path is then empty.
    pub fn finish(mut self, complete: bool) -> Run {
        self.placements.record(&mut self.environment);
        environment::add_other_regions(&mut self.environment);
        self.environment.set("rounds", self.rounds);
        let control_loop = self.control_loop.stats();
        self.environment
            .set_or_empty(Environment::CONTROL_NS, control_loop.median.map(f64::round));
        let times = control_loop
            .median
            .zip(control_loop.min.filter(|&ns| ns > 0.0));
        let spread = times.map(|(ns, least)| format!("{:.3}", ns / least));
        self.environment
            .set_or_empty(Environment::CONTROL_SPREAD, spread);
        self.environment
            .set(Environment::WAITED_MS, self.retaken.as_millis());
        let rows: Vec<_> = self.record.rows().cloned().collect();
        let factor = NaturalFactor::of(&rows).map(|it| format!("{:.3}", it.factor));
        self.environment.set_or_empty(NaturalFactor::KEY, factor);
        self.environment.set(Environment::SUMMARY_ROWS, rows.len());
        self.environment.set("complete", complete);
        let saved = self
            .save()
            .and_then(|()| self.folder.save_environment(&self.environment));
        if let Err(error) = &saved {
            console::say(error);
            self.environment.set("complete", false);
        }
        let is_in_folder = self.folder.is_stored() && !self.folder.is_removed();
        if !self.folder.is_stored() {
            console::say(format!(
                "the earlier run is kept, and this one is not saved in {}",
                self.folder.path.display()
            ));
        }
        Run {
            path: if is_in_folder {
                self.folder.path
            } else {
                Default::default()
            },
            facts: read::facts(&self.environment),
            environment: self.environment,
            rows,
            timeline: self.timeline,
            ..Run::default()
        }
    }

    /// Brings the summary up to date.
    pub(super) fn save(&mut self) -> Result<()> {
        let started = Instant::now();
        self.folder.save_summary(self.record.rows())?;
        // However large the plan or slow the disk, rewriting takes a twentieth of the time at most.
        self.next_save = Instant::now() + started.elapsed() * 20;
        Ok(())
    }
}

pub fn announce(run: &Run) {
    let what = if run.is_incomplete() {
        "an incomplete run"
    } else {
        "the run"
    };
    if run.is_stored() {
        console::say(format!("saved {what} in {}", run.path.display()));
    }
}
