//! A history in words and tables, as data, and as a page.

mod chart;
mod data;

use super::document::Document;
use super::phrases::{change_in_words, percent, signed_percent};
use super::table::Table;
use super::{Prose, comparison, hostlist};
use crate::analysis::history::{Event, History, KeyChange, Series, Sides, Trend};
use crate::analysis::{DeviceLoss, Interval, Verdict, caveat};
use crate::model::{Clock, Environment, stats, units};
use crate::sys::files;
use itertools::Itertools;

/// At most this many of the latest changes that did not affect the cost are listed.
const MOST_QUIET_EVENTS: usize = 10;
/// At most this many hosts are shown in detail.
const MOST_HOSTS: usize = 3;

pub struct HistoryView<'a> {
    pub history: &'a History,
    pub verdict: Verdict,

    /// The reason for each folder that was left out.
    pub passed_over: &'a [String],
}

impl HistoryView<'_> {
    pub fn show(&self, format: Prose) -> Vec<u8> {
        format.show(&self.document(), &data::json(self))
    }

    pub fn page(&self) -> String {
        let mut document = Document::default();
        self.headline(&mut document);
        for series in self.shown() {
            self.introduce(series, &mut document);
            document.chart(chart::chart(series));
            self.details(series, &mut document);
        }
        document.page("mrbench: history")
    }

    fn document(&self) -> Document {
        let mut document = Document::default();
        self.headline(&mut document);
        for series in self.shown() {
            self.introduce(series, &mut document);
            self.details(series, &mut document);
        }
        document
    }

    /// The series that are shown in detail: those of the worst hosts.
    fn shown(&self) -> impl Iterator<Item = &Series> {
        let all = &self.history.series;
        let hosts = all
            .iter()
            .map(|it| &it.host)
            .unique()
            .take(MOST_HOSTS)
            .collect_vec();
        all.iter().filter(move |it| hosts.contains(&&it.host))
    }

    /// A sentence for each verdict, with its hosts. Empty if there is only one host.
    fn hosts(&self) -> Vec<String> {
        let named = self
            .history
            .series
            .iter()
            .filter_map(|it| Some((it.verdict, it.host.as_ref()?)));
        let hosts = named.unique_by(|&(_, host)| host).collect_vec();
        let lines = hosts.chunk_by(|a, b| a.0 == b.0).map(|hosts| {
            let verdict = match hosts[0].0 {
                None => "new, so not judged",
                Some(Verdict::TooNoisy) => "cannot be judged",
                Some(verdict) => verdict.name(),
            };
            format!(
                "{verdict}: {}",
                hostlist::prose(hosts.iter().map(|it| it.1), usize::MAX)
            )
        });
        let more = (hosts.len() > MOST_HOSTS)
            .then(|| format!("The worst {MOST_HOSTS} hosts follow. --format json has them all."));
        lines.chain(more).collect()
    }

    fn headline(&self, document: &mut Document) {
        let verdict = match self.verdict {
            Verdict::NoRegression => "the newest run shows no regression",
            Verdict::Regression => "the newest run shows a regression",
            Verdict::TooNoisy => "the newest run cannot be judged",
        };
        document.heading(format!(
            "Verdict: {verdict} (threshold {}%)",
            self.history.criteria.threshold
        ));
        let passed_over = self
            .passed_over
            .iter()
            .map(|why| format!("Not used: {why}"));
        let lines = self.hosts().into_iter().chain(passed_over);
        document.list(lines.chain(self.findings(self.shown())));
    }

    /// What is wrong with the newest runs.
    fn findings<'a>(&self, series: impl Iterator<Item = &'a Series>) -> Vec<String> {
        let all = &self.history.series;
        let has_several_devices = !all.iter().map(|it| &it.host).all_unique();
        let judged = series.filter(|own| own.verdict.is_some() || own.is_current);
        let findings = judged.flat_map(|own| {
            let device = has_several_devices.then(|| own.newest().device());
            let lead: String = own
                .host
                .as_deref()
                .into_iter()
                .chain(device)
                .map(|it| format!("{it}, "))
                .collect();
            let is_judged = own.is_current && (own.verdict.is_some() || own.host.is_none());
            let newest = is_judged
                .then(|| newest_findings(own))
                .into_iter()
                .flatten();
            let findings = losses(own)
                .chain(newest)
                .chain(comparison::failures(own.newest()));
            findings.map(move |it| format!("{lead}{it}"))
        });
        findings.collect()
    }

    fn introduce(&self, series: &Series, document: &mut Document) {
        document.heading(title(series));
        let followed = series
            .trends
            .iter()
            .any(|trend| trend.follows_minima)
            .then(|| {
                "The trends follow each run's fastest calls, which a busy host disturbs least. A trend follows the medians if only they change."
                    .to_owned()
            });
        let method = series
            .sides
            .iter()
            .filter(|_| series.is_current)
            .flat_map(|sides| {
                let sensitivity = sides.comparison().map(|found| comparison::method(&found));
                [which_sides(sides)]
                    .into_iter()
                    .chain(sensitivity.unwrap_or_default())
            });
        document.list(
            caveat(series.newest())
                .into_iter()
                .chain(method)
                .chain(followed),
        );
    }

    fn details(&self, series: &Series, document: &mut Document) {
        let (loud, quiet): (Vec<_>, Vec<_>) =
            series.events.iter().partition(|it| !it.steps.is_empty());
        for event in &loud {
            document.paragraph(format!(
                "The cost changed at {}:",
                run_name(series, event.run)
            ));
            let mut changes = event
                .changes
                .iter()
                .map(|it| key_change(series, event, it))
                .collect_vec();
            if changes.is_empty() {
                changes.push("Nothing that is recorded changed there.".into());
            }
            document.list(steps(series, event).into_iter().chain(changes));
        }
        if loud.is_empty() && series.shows_every_step() {
            document.paragraph("There was no lasting change in the cost.");
        }
        if !quiet.is_empty() {
            let shown = &quiet[quiet.len().saturating_sub(MOST_QUIET_EVENTS)..];
            let which = if shown.len() < quiet.len() {
                format!(" (the last {} of {})", shown.len(), quiet.len())
            } else {
                String::new()
            };
            document.paragraph(match series.shows_every_step() {
                true => format!("Changes that left the cost as it was{which}:"),
                false => format!("What else changed{which}:"),
            });
            document.list(shown.iter().flat_map(|event| {
                let changes = event.changes.iter();
                changes.map(|it| {
                    format!(
                        "{}: {}",
                        run_name(series, event.run),
                        key_change(series, event, it)
                    )
                })
            }));
        }
        let header = ["what", "sizes", "trend", "overall", "changes", "noise"];
        document.table(Table {
            spare: vec![1],
            ..Table::new(&header, 3, series.trends.iter().map(trend_line))
        });
    }
}

fn losses(series: &Series) -> impl Iterator<Item = String> {
    let is = series.newest().device();
    let device = series.lost_device.as_ref().map(|(was, loss)| match loss {
        DeviceLoss::Gone => {
            format!("the device is gone: earlier runs measured {was}, and the newest fell back to {is}")
        }
        _ => format!("earlier runs measured {was}, and the newest measured {is}; --strict calls that a regression"),
    });
    let absent = series.is_absent.then(|| {
        let last = run_name(series, series.runs.len() - 1);
        format!("it has no run from the newest night; its last is {last}")
    });
    device.into_iter().chain(absent)
}

fn title(series: &Series) -> String {
    let [first, last] = [series.times[0], series.times[series.times.len() - 1]]
        .map(|it| it.strftime("%F").to_string());
    let newest = series.newest();
    format!(
        "{}{}, {} clock: {}, {first} to {last}; the newest on kernel {}",
        series.host.iter().map(|host| format!("{host}, ")).join(""),
        newest.device(),
        newest.clock().name(),
        units::several(series.runs.len() as u64, "run"),
        newest.kernel()
    )
}

fn run_name(series: &Series, run: usize) -> String {
    let time = series.times[run].strftime("%F %R UTC");
    format!(
        "run {} ({}, {time})",
        run + 1,
        files::name(&series.runs[run].run.path)
    )
}

fn which_sides(sides: &Sides) -> String {
    let [base, new] = [&sides.base_runs, &sides.new_runs].map(|places| match places.len() {
        1 => format!("run {}", places.end),
        _ => format!("runs {} to {}", places.start + 1, places.end),
    });
    format!("The verdict compares {new} (NEW) with {base} (BASE).")
}

fn newest_findings(series: &Series) -> Vec<String> {
    let found = match series.sides.as_ref().map(Sides::comparison) {
        Some(Ok(found)) => found,
        Some(Err(error)) => return vec![error.one_line()],
        None => return vec!["no earlier run has this device and clock".into()],
    };
    let mut findings = comparison::changes(&found);
    if series.newest().is_incomplete() {
        findings.push("the newest run is incomplete".into());
    }
    let warnings = found.warnings.iter().filter(|_| found.is_unlike);
    findings.extend(warnings.cloned());
    findings.extend(
        comparison::lacks(&found)
            .into_iter()
            .chain(comparison::doubts(&found)),
    );
    findings
}

fn steps(series: &Series, event: &Event) -> Vec<String> {
    folded(
        event
            .steps
            .iter()
            .map(|step| (&series.trends[step.trend], step.ratio)),
        series.newest().clock(),
    )
}

/// A sentence for each stretch of neighbouring bands that moved the same way.
fn folded<'a>(ratios: impl Iterator<Item = (&'a Trend, f64)>, clock: Clock) -> Vec<String> {
    let ratios = ratios.collect_vec();
    let stretches = ratios.chunk_by(|(a, a_ratio), (b, b_ratio)| {
        a.is_just_below(b) && (*a_ratio > 1.0) == (*b_ratio > 1.0)
    });
    let sentences = stretches.filter_map(|stretch| {
        let ((first, ratio), (last, _)) = (stretch[0], stretch[stretch.len() - 1]);
        if first.is_capacity {
            let way = if ratio > 1.0 { "less" } else { "more" };
            return Some(format!(
                "{}: {}% {way} can be registered",
                first.line,
                percent((1.0 / ratio - 1.0).abs())
            ));
        }
        let change = change_in_words(
            Interval::around(stretch.iter().map(|(_, ratio)| *ratio))?,
            clock,
        );
        Some(format!(
            "{}, {}: {change}",
            first.line,
            units::size_range(first.smallest, last.largest)
        ))
    });
    sentences.collect()
}

fn key_change(series: &Series, event: &Event, KeyChange { run, difference }: &KeyChange) -> String {
    let [before, after] = [0, 1]
        .map(|side| Environment::or_unset(&difference.values[side]).trim_start_matches("set to "));
    let when = if *run == event.run {
        String::new()
    } else {
        format!(", at {}", run_name(series, *run))
    };
    format!("{} changed from {before} to {after}{when}", difference.key)
}

fn sizes(trend: &Trend) -> String {
    if trend.is_capacity {
        "1 / reached".into()
    } else {
        units::size_range(trend.smallest, trend.largest)
    }
}

fn trend_line(trend: &Trend) -> Vec<String> {
    vec![
        trend.line.clone(),
        sizes(trend),
        sparkline(&trend.values),
        signed_percent(trend.overall()),
        trend.steps().count().to_string(),
        trend
            .known_noise()
            .map_or("-".into(), |noise| percent(noise) + "%"),
    ]
}

/// The sparkline spans at least 40%, so that noise looks flat.
fn sparkline(values: &[f64]) -> String {
    const BARS: [char; 8] = ['▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];
    let parts = values.chunks(values.len().div_ceil(15));
    let medians = parts
        .filter_map(|part| stats::median(part.iter().copied()))
        .collect_vec();
    let Some(Interval { low, high }) = Interval::around(medians.iter().copied()) else {
        return String::new();
    };
    let height = (high - low).max(1.4f64.ln());
    medians
        .iter()
        .map(|value| BARS[((value - low) / height * 7.0).round() as usize])
        .collect()
}
