//! A trace's folder while either recorder writes to it.

use super::Trace;
use super::files::raw::{RawFile, SMALLEST_LIMIT, Setup};
use super::host::Counters;
use crate::device::Backend;
use crate::device::verbs::Verbs;
use crate::model::{Environment, Error, Result};
use crate::run::{destination, environment};
use crate::store::{FORMAT, Folder};
use crate::sys::stopwatch::monotonic_ns;
use crate::sys::{console, limits};
use crate::trace::facts::{Gap, Stop, TraceFacts};
use crate::workload::Storage;
use itertools::Itertools;

/// A job could have a gap in each of a million processes.
const MOST_GAPS: usize = 100;

pub struct Options {
    pub storage: Storage,
    pub with_stacks: bool,
    /// The most bytes that the recorder's file may take.
    pub limit: u64,
}

pub struct Recording {
    folder: Folder,
    pub raw: RawFile,
    pub record: Environment,
    /// When the trace began, on the monotonic clock.
    pub began_ns: u64,
    counters: Counters,
    gaps: usize,
}

impl Recording {
    /// `name` becomes part of the default folder's name. `watch` says which processes are watched, and since when.
    pub fn begin(options: &Options, name: &str, watch: Option<(&str, u64)>) -> Result<Self> {
        let limit = options
            .limit
            .min(limits::largest_file().unwrap_or(u64::MAX));
        if limit < SMALLEST_LIMIT {
            return Err(Error::new("a trace needs room for 512 KiB").hint(
                if limit < options.limit {
                    "raise ulimit -f"
                } else {
                    "raise --max-size"
                },
            ));
        }
        let mut folder = destination::claim_trace(&options.storage, name)?;
        if watch.is_none() {
            folder.keep_the_record_private();
        }
        let file = format!("calls-{:016x}.raw", fastrand::u64(..));
        let mut record = Environment::default();
        record.set("format", FORMAT);
        record.set("complete", false);
        record.set("front", Environment::TRACE_FRONT);
        environment::record_host(&mut record);
        record.set("trace_file", &file);
        record.set("trace_under_ulimit", limit < options.limit);
        watch.inspect(|(whom, _)| record.set("trace_watched", whom));
        record.set("trace_began", jiff::Timestamp::now());
        let setup = Setup {
            limit,
            began_ns: watch.map_or_else(monotonic_ns, |(_, began_ns)| began_ns),
            with_stacks: options.with_stacks,
        };
        // The program may change its working folder.
        let path = std::path::absolute(&folder.path).unwrap_or(folder.path.clone());
        match folder
            .save_environment(&record)
            .and_then(|()| RawFile::create(path.join(file), &setup))
        {
            Ok(raw) => Ok(Self {
                folder,
                raw,
                record,
                began_ns: setup.began_ns,
                counters: Counters::now(),
                gaps: 0,
            }),
            Err(error) => {
                folder.abandon();
                Err(error)
            }
        }
    }

    /// Removes the folder, because nothing was recorded.
    pub fn abandon(self) {
        self.raw.remove();
        self.folder.abandon();
    }

    /// Stores a gap at once, in case mrbench is killed. [`Self::finish`] reports any error.
    pub fn add_gap(&mut self, gap: Gap) {
        if self.gaps < MOST_GAPS {
            self.gaps += 1;
            self.record.set(&gap.key(self.gaps), gap.sentence);
            let _ = self.folder.save_environment(&self.record);
        }
    }

    /// With `--force`, replaces the earlier run as soon as the new trace has a call.
    pub fn keep_up(&mut self) -> Result<()> {
        if !self.folder.is_stored() && self.raw.has_calls() {
            self.folder.replace_earlier_run()?;
        }
        Ok(())
    }

    /// Turns the recorder's file into CSV. `amend` adds what is not in that file.
    pub fn finish(mut self, end_ns: u64, amend: impl FnOnce(&mut Trace)) -> Result<Trace> {
        self.raw.close();
        self.record.set("trace_ns", end_ns - self.began_ns);
        self.counters.record(&mut self.record);
        self.keep_up().unwrap_or_else(console::warn);
        let (mut folder, raw, mut record) = (self.folder, self.raw, self.record);
        let mut trace = Trace {
            facts: TraceFacts::of(&record),
            ..Trace::default()
        };
        raw.read_into(&mut trace)?;
        amend(&mut trace);
        record_devices(&trace, &mut record);
        record.set_or_empty("trace_programs", trace.facts.programs);
        record.set_or_empty("trace_stopped", trace.facts.stopped.map(Stop::name));
        record.set("trace_lost_calls", trace.facts.lost_calls);
        record.set("trace_other_hosts", trace.facts.reached_other_hosts);
        if folder.is_stored() {
            // If this fails, the recorder's file stays, and is read in place of the CSV.
            let saved = folder
                .save_environment(&record)
                .and_then(|()| folder.save_trace(&trace, &mut record));
            let saved = saved.and_then(|()| {
                record.set("trace_file", "");
                record.set("complete", trace.facts.is_whole(None));
                folder.save_environment(&record).map(|()| raw.remove())
            });
            saved.unwrap_or_else(console::warn);
            if !folder.is_removed() {
                trace.path = folder.path;
            }
        } else {
            raw.remove();
            console::say(format!(
                "the earlier run is kept in {}, because this one has no registration to replace it with",
                folder.path.display()
            ));
        }
        trace.facts = TraceFacts::of(&record);
        trace.environment = record;
        Ok(trace)
    }
}

/// Of several verbs devices, the record describes the one that is least like a NIC.
fn record_devices(trace: &Trace, record: &mut Environment) {
    let of_verbs = trace.origins.iter().filter(|origin| !origin.is_cuda());
    let opened = of_verbs
        .map(|origin| &origin.device)
        .unique()
        .filter_map(|name| Verbs.open(name).ok());
    if let Some(device) = opened.min_by_key(|device| device.info().kind.caveat.is_none()) {
        environment::hardware(record, device.info());
    }
}
