//! The file for node_exporter's textfile collector.

use super::points::Verb;
use super::processes::{Processes, UNKNOWN};
use super::threads::{Call, is_gone};
use crate::model::{Error, Result};
use crate::sys::regions::Listed;
use crate::sys::{files, host};
use itertools::Itertools;
use nix::errno::Errno;
use prometheus::core::Collector;
use prometheus::{
    HistogramOpts, HistogramVec, IntCounter, IntCounterVec, IntGaugeVec, Opts, Registry,
    TextEncoder,
};
use std::collections::HashSet;
use std::path::PathBuf;

/// The most pairs of a device and a program that get series of their own. Later pairs are counted as `other`.
const MOST_PAIRS: usize = 200;
const OTHER: &str = "other";
const PAIR: &[&str] = &["device", "program"];

pub struct Metrics {
    path: PathBuf,
    registry: Registry,
    pairs: HashSet<[String; 2]>,
    registrations: IntCounterVec,
    deregistrations: IntCounterVec,
    failures: IntCounterVec,
    seconds: HistogramVec,
    regions: IntGaugeVec,
    bytes: IntGaugeVec,
    lost: IntCounter,
}

impl Metrics {
    /// Refuses to replace a file that is not from an earlier watch.
    pub fn new(path: PathBuf) -> Result<Self> {
        let is_ours = || {
            path.is_file()
                && files::text(&path)
                    .is_some_and(|text| text.is_empty() || text.contains("\nmrbench_info{"))
        };
        if path.exists() && !is_ours() {
            return Err(Error::new(format!(
                "{} exists, and is not a file of mrbench's metrics",
                path.display()
            ))
            .hint("give --metrics a file of its own, such as mrbench.prom"));
        }
        Self::declare(path)
            .map_err(|error| Error::new(format!("cannot declare the metrics: {error}")))
    }

    fn declare(path: PathBuf) -> prometheus::Result<Self> {
        fn added<T: Collector + Clone + 'static>(
            registry: &Registry,
            metric: prometheus::Result<T>,
        ) -> prometheus::Result<T> {
            metric.and_then(|metric| registry.register(Box::new(metric.clone())).map(|()| metric))
        }
        let registry = Registry::new_custom(Some("mrbench".into()), None)?;
        let counter = |name: &str, help: &str, labels| {
            added(&registry, IntCounterVec::new(Opts::new(name, help), labels))
        };
        let gauge = |name: &str, help: &str, labels| {
            added(&registry, IntGaugeVec::new(Opts::new(name, help), labels))
        };
        let info = gauge(
            "info",
            "The kernel and the clock that these figures come from.",
            &["kernel", "clock"],
        )?;
        info.with_label_values(&[&*host::kernel(), host::clock().name()])
            .set(1);
        let buckets = vec![
            1e-5, 3e-5, 1e-4, 3e-4, 1e-3, 3e-3, 0.01, 0.03, 0.1, 0.3, 1.0, 3.0, 10.0,
        ];
        let seconds = HistogramOpts::new(
            "registration_seconds",
            "The kernel's time for a registration that succeeded.",
        )
        .buckets(buckets);
        Ok(Self {
            path,
            pairs: HashSet::new(),
            registrations: counter("registrations_total", "Registrations that succeeded.", PAIR)?,
            deregistrations: counter(
                "deregistrations_total",
                "Deregistrations that succeeded.",
                PAIR,
            )?,
            failures: counter(
                "failures_total",
                "Calls that failed.",
                &["device", "program", "errno"],
            )?,
            seconds: added(&registry, HistogramVec::new(seconds, PAIR))?,
            regions: gauge("regions", "Regions in the kernel's list.", PAIR)?,
            bytes: gauge(
                "registered_bytes",
                "The lengths of those regions, added up.",
                PAIR,
            )?,
            lost: added(
                &registry,
                IntCounter::new("lost_events_total", "Calls that could not be recorded."),
            )?,
            registry,
        })
    }

    /// A new pair gets all of its series at once, so that Prometheus sees each rise from 0.
    fn pair(&mut self, device: &str, program: &str) -> [String; 2] {
        let mut pair = [device, program].map(String::from);
        if self.pairs.len() >= MOST_PAIRS && !self.pairs.contains(&pair) {
            pair = [OTHER; 2].map(String::from);
        }
        if self.pairs.insert(pair.clone()) {
            self.registrations.with_label_values(&pair);
            self.deregistrations.with_label_values(&pair);
            self.failures
                .with_label_values(&[&*pair[0], &pair[1], "ENOMEM"]);
            self.seconds.with_label_values(&pair);
        }
        pair
    }

    pub fn add(&mut self, call: &Call, device: &str, program: &str) {
        let pair = self.pair(device, program);
        if call.errno != 0 {
            let errno = format!("{:?}", Errno::from_raw(call.errno));
            self.failures
                .with_label_values(&[&pair[0], &pair[1], &errno])
                .inc();
        } else if call.verb == Verb::Dereg {
            self.deregistrations.with_label_values(&pair).inc();
        } else {
            self.registrations.with_label_values(&pair).inc();
            self.seconds
                .with_label_values(&pair)
                .observe(call.ns as f64 / 1e9);
        }
    }

    /// The gauges come from the kernel's list, so a lost event cannot look like a leak.
    pub fn set_held(&mut self, listed: &[Listed], processes: &mut Processes) {
        let mut held = Vec::new();
        for ((device, pid), sizes) in listed
            .iter()
            .map(|it| ((&it.device, it.pid), it.bytes))
            .into_group_map()
        {
            let program = match pid {
                // A process that has ended since the listing holds nothing any more.
                _ if !processes.has(pid.unwrap_or(0)) || pid.is_some_and(is_gone) => None,
                Some(pid) => {
                    let process = processes.get(pid);
                    process.describe();
                    Some(process.program.clone())
                }
                None => Some(UNKNOWN.into()),
            };
            held.extend(program.map(|program| (self.pair(device, &program), sizes)));
        }
        for pair in &self.pairs {
            let sizes = || {
                held.iter()
                    .filter(|(own, _)| own == pair)
                    .flat_map(|(_, sizes)| sizes)
            };
            self.regions
                .with_label_values(pair)
                .set(sizes().count() as i64);
            self.bytes
                .with_label_values(pair)
                .set(sizes().sum::<u64>() as i64);
        }
    }

    fn text(&self) -> String {
        TextEncoder::new()
            .encode_to_string(&self.registry.gather())
            .unwrap_or_default()
    }

    pub fn save(&self, lost: u64) -> Result<()> {
        self.lost.inc_by(lost.saturating_sub(self.lost.get()));
        files::replace(&self.path, self.text())
    }
}

#[test]
fn the_series_are_bounded_and_a_name_stays_text() {
    let mut metrics = Metrics::new(PathBuf::new()).unwrap();
    for number in 0..1000 {
        metrics.pair("a", &format!("\"\\\n{number}"));
    }
    let text = metrics.text();
    assert_eq!(
        text.matches("\nmrbench_registrations_total{").count(),
        MOST_PAIRS + 1
    );
    assert!(text.contains(r#"program="\"\\\n7"}"#) && text.contains(r#"program="other""#));
}
