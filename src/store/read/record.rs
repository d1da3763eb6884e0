//! Reading environment.csv. This is the only place that takes its text apart.

use super::grid::Grid;
use super::number::Style;
use super::text;
use crate::model::{
    DeviceChoice, Environment, Error, Facts, LabBoot, Layout, NaturalFactor, Result, Series,
};
use crate::store::FORMAT;
use crate::sys::host;
use indexmap::IndexMap;
use itertools::Itertools;
use jiff::Timestamp;
use std::path::Path;

/// Reads environment.csv. The result is empty if there is no such file.
pub fn environment(path: &Path) -> Result<Environment> {
    let mut environment = Environment::default();
    if !path.exists() {
        return Ok(environment);
    }
    let text = text::read(path)?;
    let grid = Grid::find(path, &text, &["key", "value"])?;
    let [key, value] = grid.require(["key", "value"])?;
    let mut style = Style::new(grid.delimiter);
    grid.each(|line| {
        let key = line.text(Some(key));
        if is_whole(key) || FACTORS.contains(&key) {
            style.observe(line.text(Some(value)), is_whole(key));
        }
        Ok(())
    })?;
    grid.each(|line| {
        let (key, value) = (line.text(Some(key)), line.text(Some(value)));
        let plain = as_written(key, value, &style)
            .map_err(|cause| line.error(format!("{key} '{value:.60}' {cause}")))?;
        environment.set(key, plain);
        Ok(())
    })?;
    match environment.get("format") {
        Some(format) if format.parse() != Ok(f64::from(FORMAT)) => Err(Error::new(format!(
            "{} is in format {format}, and this mrbench reads format {FORMAT}",
            path.display()
        ))
        .hint("upgrade mrbench to read it")),
        _ => Ok(environment),
    }
}

const FACTORS: [&str; 2] = [Environment::CONTROL_SPREAD, NaturalFactor::KEY];

/// Whether mrbench writes the key's value as a whole number, and reads it again.
fn is_whole(key: &str) -> bool {
    let of_runs = [
        Environment::SUMMARY_ROWS,
        Environment::SERIES_RUNS,
        Environment::CONTROL_NS,
        "job_ranks",
        "page_size",
        "lab_side",
    ];
    let of_traces = ["ns", "signal", "lost_calls", "oom_kills", "programs"];
    let is_of_traces = |name: &str| of_traces.contains(&name) || name.ends_with("_bytes");
    of_runs.contains(&key) || key.strip_prefix("trace_").is_some_and(is_of_traces)
}

/// Undoes what a spreadsheet does to a value. An error is a phrase that is printed after the value.
fn as_written(key: &str, text: &str, style: &Style) -> Result<String, &'static str> {
    const BOOLEANS: [[&str; 5]; 2] = [
        ["true", "wahr", "vrai", "verdadero", "vero"],
        ["false", "falsch", "faux", "falso", "onwaar"],
    ];
    let is_it = |words: &[&str; 5]| words.iter().any(|word| text.eq_ignore_ascii_case(word));
    let boolean = BOOLEANS.into_iter().find(is_it).map(|words| words[0]);
    match key {
        _ if text.is_empty() => Ok(String::new()),
        Environment::CONTROL_NS => Ok(style.real(text)?.iter().join("")),
        _ if is_whole(key) => Ok(style.whole(text)?.iter().join("")),
        // A factor is too small to have a thousands separator.
        _ if FACTORS.contains(&key) => Some(text.replace(',', "."))
            .filter(|plain| plain.parse::<f64>().is_ok())
            .ok_or("is not a number"),
        "time" | "trace_began" if text.parse::<Timestamp>().is_err() => {
            Err("is not a time such as 2026-01-31T02:00:00Z")
        }
        "complete" | Environment::REPEAT if boolean.is_none() => Err("is not true or false"),
        DeviceChoice::KEY => DeviceChoice::named(&text.to_lowercase())
            .map(|choice| choice.name().into())
            .ok_or("is not named, default or fallback"),
        "host" | "label" => Ok(text.into()),
        _ => Ok(boolean.unwrap_or(text).into()),
    }
}

/// `record` comes from [`environment`], which has checked the values, or from a run under way.
pub fn facts(record: &Environment) -> Facts {
    let text = |key| record.get(key).map(String::from);
    let lab = text("kernel_command_line").filter(|line| line.contains(host::CLOCK_PARAMETER));
    let mut facts = Facts {
        complete: record.get("complete").map(|value| value == "true"),
        summary_rows: record.parsed(Environment::SUMMARY_ROWS),
        label: text("label"),
        time: record.parsed("time"),
        host: text("host"),
        rank: text("rank"),
        job: text("job"),
        job_ranks: record.parsed("job_ranks"),
        boot_id: text("boot_id"),
        kernel_build: text("kernel_build"),
        kernel_config: text(Environment::CONFIG)
            .map(|all| all.split(' ').map(String::from).collect()),
        has_ipc_lock: record.parsed(Environment::IPC_LOCK),
        page_size: record.parsed("page_size").filter(|&size| size > 0),
        layout: match record.get(Layout::KEY) {
            Some(name) if name.eq_ignore_ascii_case(Layout::Fixed.name()) => Some(Layout::Fixed),
            None if record.is_empty() || record.has(Layout::KEY) => None,
            _ => Some(Layout::Natural),
        },
        device_kind: text("device_kind"),
        underlying_device: text("underlying_device"),
        device_choice: record.get(DeviceChoice::KEY).and_then(DeviceChoice::named),
        pairing: text(Environment::PAIRING),
        series: text(Environment::SERIES)
            .zip(record.parsed(Environment::SERIES_RUNS))
            .map(|(id, runs)| Series { id, runs }),
        is_repeat: record.get(Environment::REPEAT) == Some("true"),
        cpu: text("cpu"),
        control_ns: record
            .parsed(Environment::CONTROL_NS)
            .filter(|ns: &f64| ns.is_normal()),
        control_spread: record
            .parsed(Environment::CONTROL_SPREAD)
            .filter(|it: &f64| it.is_finite() && *it >= 1.0),
        other_regions: text(Environment::OTHER_REGIONS)
            .and_then(|counts| counts.split(' ').filter_map(|it| it.parse().ok()).max()),
        lab: lab.map(|kernel_command_line| LabBoot {
            kernel_command_line,
            appended: text("lab_append"),
            side: record.parsed("lab_side"),
        }),
        made_by_cargo_bench: record.get("front") == Some("criterion"),
        is_trace: record.get("front") == Some(Environment::TRACE_FRONT),
        raw_file: text("trace_file").filter(|name| name.ends_with(".raw") && !name.contains('/')),
        command: None,
        options: options(record),
    };
    facts.command = command(record, &facts);
    facts
}

fn options(record: &Environment) -> IndexMap<String, String> {
    let mut options = IndexMap::new();
    for (key, value) in record.iter() {
        let (name, value) = match key {
            "build" => (key, value),
            "front" => ("what ran it", value),
            "fork_safety" => (
                "fork protection",
                if value == "enabled" { "on" } else { "off" },
            ),
            _ => match key.strip_prefix(Environment::OPTION) {
                Some(name) => (name, value),
                None => continue,
            },
        };
        options.insert(name.into(), value.into());
    }
    if record.has("format") {
        // A run records these only when they are set.
        for name in ["state", "profiling", "probes"] {
            options.entry(name.into()).or_default();
        }
        let of_side = assignments(record, |key| key.strip_prefix("variable."));
        options.insert("the list of variables".into(), of_side.sorted().join(" "));
    }
    options
}

/// Lists recorded variables as `NAME=value`. `name` turns a key of the record into a variable's name, or returns `None` to skip it.
fn assignments<'a>(
    record: &'a Environment,
    name: impl Fn(&'a str) -> Option<&'a str>,
) -> impl Iterator<Item = String> {
    record.iter().filter_map(move |(key, value)| {
        let value = value.strip_prefix("set to '")?.strip_suffix('\'')?;
        Some(format!("{}={}", name(key)?, shlex::try_quote(value).ok()?))
    })
}

fn command(record: &Environment, facts: &Facts) -> Option<String> {
    let command = match (record.get("lab_command_line"), facts.made_by_cargo_bench) {
        (None, _) if facts.lab.is_some() => return None,
        (_, true) => "cargo bench",
        (Some(line), false) => line,
        (None, false) => record.get("command_line")?,
    };
    // The variables of a side of `ab` are in its command line already.
    let is_the_librarys = |key: &&str| {
        key.chars()
            .all(|c| c.is_ascii_uppercase() || c.is_ascii_digit() || c == '_')
            && !record.has(&format!("variable.{key}"))
    };
    let variables = assignments(record, |key| Some(key).filter(is_the_librarys));
    Some(variables.chain([command.into()]).join(" "))
}
