//! A trace's environment.csv, parsed once into values.

use crate::model::{Clock, Environment};
use jiff::Timestamp;

#[derive(Clone, Debug, Default)]
pub struct TraceFacts {
    pub host: Option<String>,
    pub rank: Option<String>,
    pub job: Option<String>,
    pub kernel: String,
    pub clock: Clock,
    pub device_kind: Option<String>,
    pub page_size: u64,
    /// `all` or `pid N`, if the kernel's probes made the trace. Those do not count page faults.
    pub watched: Option<String>,
    pub began: Option<Timestamp>,
    /// None if mrbench was killed before the end.
    pub duration_ns: Option<u64>,
    /// The signal that ended the program.
    pub signal: Option<i32>,
    pub stopped: Option<Stop>,
    /// Whether `ulimit -f` allowed less than `--max-size`.
    pub is_under_ulimit: bool,
    pub gaps: Vec<Gap>,
    /// Calls that were made and could not be stored, before the recording stopped.
    pub lost_calls: u64,
    /// How many programs loaded the recorder.
    pub programs: Option<u64>,
    pub reached_other_hosts: bool,
    pub has_slingshot: bool,
    /// The host's memory in movable zones and CMA, and the rest, in which pages can be pinned.
    pub movable_bytes: u64,
    pub pinnable_bytes: u64,
    /// This field and the next count the whole host, during the run.
    pub migrated_bytes: u64,
    pub oom_kills: u64,
}

/// Something that kept the calls of one process from being recorded.
#[derive(Clone, Debug)]
pub struct Gap {
    /// `None` if only the calls of the process's children are missing.
    pub pid: Option<u32>,
    pub sentence: String,
}

impl Gap {
    /// The prefix of a gap's key in environment.csv. A number and the pid follow.
    pub const KEY: &str = "trace_gap.";

    pub fn key(&self, number: usize) -> String {
        let pid = self.pid.map(|pid| format!(".{pid}"));
        format!("{}{number}{}", Self::KEY, pid.unwrap_or_default())
    }
}

/// Why a recording ended before its program did.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Stop {
    SizeLimit,
    CannotWrite,
}

impl Stop {
    pub const ALL: [Self; 2] = [Self::SizeLimit, Self::CannotWrite];

    pub fn name(self) -> &'static str {
        match self {
            Self::SizeLimit => "size limit",
            Self::CannotWrite => "cannot write",
        }
    }
}

impl TraceFacts {
    /// The value of [`Self::watched`] for every process.
    pub const ALL: &str = "all";

    pub fn of(record: &Environment) -> Self {
        let text = |key| record.get(key).map(String::from);
        let mut stops = Stop::ALL.into_iter();
        let gaps = record.iter().filter_map(|(key, sentence)| {
            let (_, pid) = key.strip_prefix(Gap::KEY)?.split_once('.').unzip();
            Some(Gap {
                pid: pid.and_then(|pid| pid.parse().ok()),
                sentence: sentence.into(),
            })
        });
        Self {
            host: text("host"),
            rank: text("rank"),
            job: text("job"),
            kernel: text("kernel").unwrap_or_default(),
            clock: record
                .get("clock")
                .and_then(Clock::named)
                .unwrap_or_default(),
            device_kind: text("device_kind"),
            page_size: record
                .parsed("page_size")
                .filter(|size: &u64| size.is_power_of_two())
                .unwrap_or(4096),
            began: record.parsed("trace_began"),
            duration_ns: record.parsed("trace_ns"),
            watched: text("trace_watched"),
            stopped: stops.find(|stop| record.get("trace_stopped") == Some(stop.name())),
            is_under_ulimit: record.get("trace_under_ulimit") == Some("true"),
            signal: record.parsed("trace_signal"),
            gaps: gaps.collect(),
            lost_calls: record.parsed("trace_lost_calls").unwrap_or(0),
            has_slingshot: record.get("trace_slingshot") == Some("true"),
            movable_bytes: record.parsed("trace_movable_bytes").unwrap_or(0),
            pinnable_bytes: record.parsed("trace_pinnable_bytes").unwrap_or(0),
            migrated_bytes: record.parsed("trace_migrated_bytes").unwrap_or(0),
            oom_kills: record.parsed("trace_oom_kills").unwrap_or(0),
            programs: record.parsed("trace_programs"),
            reached_other_hosts: record.get("trace_other_hosts") == Some("true"),
        }
    }

    pub fn was_cut_off(&self) -> bool {
        self.began.is_some() && self.duration_ns.is_none()
    }

    /// Whether the trace has every call of this process or, without a pid, of all processes.
    pub fn is_whole(&self, pid: Option<u32>) -> bool {
        let mut harmed = self.gaps.iter().filter_map(|gap| gap.pid).peekable();
        let is_loss_unplaced = self.lost_calls > 0 && harmed.peek().is_none();
        self.stopped.is_none()
            && !is_loss_unplaced
            && harmed.all(|own| pid.is_some_and(|pid| pid != own))
    }
}
