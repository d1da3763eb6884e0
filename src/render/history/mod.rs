//! A history in words and tables, as data, and as a page.

mod chart;
mod data;

use super::Prose;
use super::document::Document;
use super::phrases::{change_in_words, percent, signed_percent};
use super::table::Table;
use crate::analysis::history::{Event, History, KeyChange, MOST_PARTING, Series, Trend};
use crate::analysis::{Interval, Verdict, caveat};
use crate::model::{Environment, group_by, stats, units};
use crate::sys::files;
use itertools::Itertools;

/// Of the changes that left the cost as it was, only the latest are listed.
const MOST_QUIET_EVENTS: usize = 10;
/// The number of runs after a step for which the smallest step is stated.
const A_WEEK: usize = 7;

pub struct HistoryView<'a> {
    pub history: &'a History,
    pub verdict: Verdict,
    pub threshold: f64,
    /// Why each folder that is left out is.
    pub passed_over: &'a [String],
}

impl HistoryView<'_> {
    pub fn show(&self, format: Prose) -> Vec<u8> {
        format.show(&self.document(), &data::json(self))
    }

    pub fn page(&self) -> String {
        let mut document = Document::default();
        self.headline(&mut document);
        for series in &self.history.series {
            self.introduce(series, &mut document);
            document.chart(chart::chart(series));
            self.details(series, &mut document);
        }
        document.page("mrbench: history")
    }

    fn document(&self) -> Document {
        let mut document = Document::default();
        self.headline(&mut document);
        for series in &self.history.series {
            self.introduce(series, &mut document);
            self.details(series, &mut document);
        }
        document
    }

    fn headline(&self, document: &mut Document) {
        let verdict = match self.verdict {
            Verdict::NoRegression => "the newest run is in no regression",
            Verdict::Regression => "the newest run is in a regression",
            Verdict::TooNoisy => "nothing can be told of the newest run",
        };
        document.heading(format!(
            "Verdict: {verdict} (threshold {}%)",
            self.threshold
        ));
        let passed_over = self
            .passed_over
            .iter()
            .map(|why| format!("Passed over: {why}"));
        document.list(self.findings().into_iter().chain(passed_over));
    }

    /// What is wrong with the newest runs.
    fn findings(&self) -> Vec<String> {
        let History {
            series,
            device_gone,
            margin,
        } = self.history;
        let gone = device_gone.iter().map(|(was, is)| {
            format!(
                "the device is gone: earlier runs measured {was}, and the newest fell back to {is}"
            )
        });
        let mut findings = gone.collect_vec();
        for own in series.iter().filter(|series| series.is_current) {
            let device = if series.len() > 1 {
                format!("{}, ", own.newest().device())
            } else {
                String::new()
            };
            findings.extend(
                newest_findings(own, *margin)
                    .into_iter()
                    .map(|it| format!("{device}{it}")),
            );
        }
        findings
    }

    fn introduce(&self, series: &Series, document: &mut Document) {
        document.heading(title(series));
        let caught = |runs| {
            let steps = series
                .trends
                .iter()
                .map(|it| it.smallest_step(runs, self.history.margin));
            stats::median(steps).map(|factor| percent(factor - 1.0))
        };
        let sensitivity = caught(1).zip(caught(A_WEEK)).map(|(at_once, later)| {
            format!("In most ranges of sizes, a lasting change of {at_once}% shows in the next run, and one of {later}% after {A_WEEK} runs. More --rounds in each run sharpen that.")
        });
        let of_minima = series
            .trends
            .iter()
            .filter(|trend| trend.follows_minima)
            .count();
        let minima = (of_minima > 0).then(|| format!(
"The host has busy spells, so {of_minima} of the {} rows below follow each run's quickest calls, \
 not its medians. There a slow-down of under {}% that spares the quickest calls is missed.",
series.trends.len(), percent(MOST_PARTING - 1.0)));
        document.list(
            caveat(series.newest())
                .into_iter()
                .chain(sensitivity)
                .chain(minima),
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
        if loud.is_empty() {
            document.paragraph("There was no lasting change in the cost.");
        }
        if !quiet.is_empty() {
            let shown = &quiet[quiet.len().saturating_sub(MOST_QUIET_EVENTS)..];
            let which = if shown.len() < quiet.len() {
                format!(" (the last {} of {})", shown.len(), quiet.len())
            } else {
                String::new()
            };
            document.paragraph(format!("Changes that left the cost as it was{which}:"));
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

fn title(series: &Series) -> String {
    let [first, last] = [series.times[0], series.times[series.times.len() - 1]]
        .map(|it| it.strftime("%F").to_string());
    let newest = series.newest();
    format!(
        "{}, {} clock: {} runs, {first} to {last}; the newest on kernel {}",
        newest.device(),
        newest.clock().name(),
        series.runs.len(),
        newest.kernel()
    )
}

fn run_name(series: &Series, run: usize) -> String {
    let time = series.times[run].strftime("%F %R UTC");
    format!(
        "run {} ({}, {time})",
        run + 1,
        files::name(&series.runs[run].path)
    )
}

fn newest_findings(series: &Series, margin: f64) -> Vec<String> {
    let mut findings = Vec::new();
    for (line, rows) in group_by(series.now_failing(), |row| row.cell.line()) {
        let sizes = units::size_range(rows[0].cell.size, rows[rows.len() - 1].cell.size);
        findings.push(format!("{line}, {sizes}: now fails ({})", rows[0].note()));
    }
    let slower = folded(
        series
            .regressions(margin)
            .map(|trend| (trend, trend.above_best())),
    );
    findings.extend(slower.into_iter().map(|it| it + " than at its best"));
    let doubted = folded(
        series
            .doubted(margin)
            .map(|trend| (trend, trend.above_best())),
    );
    findings.extend(
        doubted
            .into_iter()
            .map(|it| it + ", but the host itself was slower too; run it again"),
    );
    let unsettled = folded(
        series
            .unsettled(margin)
            .filter_map(|trend| Some((trend, trend.newest_ratio()?))),
    );
    findings.extend(
        unsettled
            .into_iter()
            .map(|it| it + ", but there are too few runs to tell; try mrbench compare"),
    );
    if series.newest().is_incomplete() {
        findings.push("the newest run is incomplete".into());
    }
    let lacking = series
        .lacking()
        .map(|trend| &trend.line)
        .unique()
        .join("; ");
    if !lacking.is_empty() {
        findings.push(format!("the newest run lacks all or part of: {lacking}"));
    }
    findings
}

fn steps(series: &Series, event: &Event) -> Vec<String> {
    folded(
        event
            .steps
            .iter()
            .map(|step| (&series.trends[step.trend], step.ratio)),
    )
}

/// A sentence for each stretch of neighbouring bands that moved the same way.
fn folded<'a>(ratios: impl Iterator<Item = (&'a Trend, f64)>) -> Vec<String> {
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
        let change = change_in_words(Interval::around(stretch.iter().map(|(_, ratio)| *ratio))?);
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
            .known_scatter()
            .map_or("-".into(), |scatter| percent(scatter) + "%"),
    ]
}

/// Its height is at least 40%, so that scatter looks flat.
fn sparkline(values: &[f64]) -> String {
    const BARS: [char; 8] = ['▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];
    let parts = values.chunks(values.len().div_ceil(15));
    let medians = parts
        .filter_map(|part| stats::median(part.iter().copied()))
        .collect_vec();
    let Interval { low, high } = Interval::around(medians.iter().copied()).unwrap_or(Interval::ONE);
    let height = (high - low).max(1.4f64.ln());
    medians
        .iter()
        .map(|value| BARS[((value - low) / height * 7.0).round() as usize])
        .collect()
}
