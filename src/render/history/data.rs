//! A history for programs. Keys are only ever added.

use super::HistoryView;
use crate::analysis::history::{Event, Series, Trend};
use crate::analysis::{PooledRuns, Verdict, caveat};
use crate::store::table::Rounded;
use serde_json::{Value, json};

pub fn json(view: &HistoryView) -> Value {
    json!({
        "verdict": view.verdict.name(),
        "threshold_percent": view.history.criteria.threshold,
        "rule_out_percent": view.history.criteria.rule_out,
        "strict": view.history.criteria.strict,
        "findings": view.findings(view.history.series.iter()),
        "passed_over": view.passed_over,
        "series": view.history.series.iter().map(series).collect::<Value>(),
    })
}

fn series(series: &Series) -> Value {
    let runs = series.runs.iter().zip(&series.times).map(|(PooledRuns { run, .. }, time)| {
        json!({ "folder": run.path.to_string_lossy(), "time": time.to_string(), "kernel": run.kernel() })
    });
    let (loud, quiet): (Vec<_>, Vec<_>) = series.events.iter().partition(|it| !it.steps.is_empty());
    let events = |events: Vec<&Event>| {
        events
            .into_iter()
            .map(|it| event(series, it))
            .collect::<Value>()
    };
    json!({
        "host": series.newest().facts.host,
        "verdict": series.verdict.map(Verdict::name),
        "device": series.newest().device(),
        "clock": series.newest().clock(),
        "caveat": caveat(series.newest()),
        "change_points": events(loud),
        "other_changes": events(quiet),
        "trends": series.trends.iter().map(trend).collect::<Value>(),
        "runs": runs.collect::<Value>(),
    })
}

fn event(series: &Series, event: &Event) -> Value {
    let steps = event.steps.iter().map(|step| {
        let trend = &series.trends[step.trend];
        json!({
            "of": trend.line,
            "from_bytes": trend.smallest,
            "to_bytes": trend.largest,
            "run": step.run,
            "ratio": ratio(step.ratio),
        })
    });
    let changes = event.changes.iter().map(|change| {
        let values = &change.difference.values;
        json!({ "key": change.difference.key, "before": values[0], "after": values[1], "run": change.run })
    });
    json!({
        "run": event.run,
        "folder": series.runs[event.run].run.path.to_string_lossy(),
        "time": series.times[event.run].to_string(),
        "steps": steps.collect::<Value>(),
        "environment_changes": changes.collect::<Value>(),
    })
}

fn trend(trend: &Trend) -> Value {
    json!({
        "of": trend.line,
        "from_bytes": trend.smallest,
        "to_bytes": trend.largest,
        "last_over_first": ratio(trend.overall()),
        "last_over_best": ratio(trend.above_best()),
        "scatter": Rounded::<4>(trend.known_noise()),
        "follows_minima": trend.follows_minima,
        "runs": trend.runs,
        "ratios": trend.values.iter().map(|value| ratio(value.exp())).collect::<Vec<_>>(),
    })
}

fn ratio(value: f64) -> Rounded<4> {
    Rounded(Some(value))
}
