//! One row for each cell, from several runs.
//!
//! Within a boot, noise only adds time, so the lowest figure counts. Boots really differ, so of those the median counts.

use crate::model::{Figures, Profile, Row, Run, Stats, Status, group_by, stats};
use itertools::Itertools;

/// A row of one of the runs that are pooled.
#[derive(Clone, Copy)]
struct Source<'a> {
    row: &'a Row,
    run: &'a Run,
    /// The boot's id. A run that records none is taken for a boot of its own, and has its index here.
    boot: Result<&'a String, usize>,
    has_run_waited: bool,
}

pub fn pool(runs: &[Run]) -> Vec<Row> {
    let sources = runs.iter().enumerate().flat_map(|(index, run)| {
        let boot = run.facts.boot_id.as_ref().ok_or(index);
        let has_run_waited = run.rows.iter().any(Row::has_waited);
        run.rows.iter().map(move |row| Source {
            row,
            run,
            boot,
            has_run_waited,
        })
    });
    let cells = group_by(sources, |it| &it.row.cell);
    cells.values().map(|sources| pool_cell(sources)).collect()
}

/// The result has the figures of the runs that measured the cell, even if it is not `ok` because another did not.
fn pool_cell(sources: &[Source]) -> Row {
    let mut good = sources
        .iter()
        .copied()
        .filter(|it| it.row.is_ok())
        .collect_vec();
    // Counts made in the kernel's usual state are preferred to others.
    let is_usual = |it: &Source| it.row.states().next().is_none();
    if good.iter().any(is_usual) {
        good.retain(is_usual);
    }
    let rows = || sources.iter().map(|it| it.row);
    let lead = [Status::Failed, Status::Unsupported]
        .into_iter()
        .find_map(|status| rows().find(|row| row.status == status))
        .unwrap_or_else(|| good[0].row);
    let boots = group_by(good.iter().copied(), |it| it.boot)
        .into_values()
        .collect_vec();
    let is_time = lead.clock.is_time();
    let of_boot = |boot: &[Source], figure: &dyn Fn(&Source) -> Option<f64>| {
        let figures = boot.iter().filter_map(figure);
        if is_time {
            figures.reduce(f64::min)
        } else {
            stats::median(figures)
        }
    };
    let of_sources = |figure: &dyn Fn(&Source) -> Option<f64>| {
        stats::median(boots.iter().filter_map(|boot| of_boot(boot, figure)))
    };
    let pooled = |figure: fn(&Row) -> Option<f64>| of_sources(&|it| figure(it.row));
    let all = |figure: fn(&Row) -> Option<f64>| good.iter().filter_map(move |it| figure(it.row));
    let sum = |count: fn(&Row) -> Option<u64>| {
        good.iter()
            .filter_map(|it| count(it.row))
            .reduce(u64::saturating_add)
    };
    let groups = match &boots[..] {
        [only] if is_time => only.chunks(1).collect_vec(),
        _ => boots.iter().map(Vec::as_slice).collect(),
    };
    let by_run = groups.iter().flat_map(|group| match group {
        [alone] if !alone.row.by_run.is_empty() => alone.row.by_run.clone(),
        _ => vec![Figures::new(|statistic| {
            of_boot(group, &|it| it.row.figures().get(statistic))
        })],
    });
    Row {
        stats: Stats {
            mean: pooled(|row| row.stats.mean),
            median: pooled(|row| row.stats.median),
            min: all(|row| row.stats.min).reduce(f64::min),
            p99: pooled(|row| row.stats.p99),
            max: all(|row| row.stats.max).reduce(f64::max),
            stddev: pooled(|row| row.stats.stddev),
            trimmed_mean: pooled(|row| row.stats.trimmed_mean),
        },
        first: pooled(|row| row.first),
        best_round: pooled(|row| row.best_round),
        queued_percent: pooled(|row| row.queued_percent),
        best_round_queued_percent: pooled(|row| row.best_round_queued_percent),
        on_cpu_percent: stats::median(all(|row| row.on_cpu_percent)),
        wait: pooled(|row| row.wait),
        mean_wait: pooled(|row| row.mean_wait),
        control_ns: of_sources(&|it| it.row.control_ns.or(it.run.facts.control_ns)),
        shared_the_host: of_sources(&|it| Some(it.has_run_waited.into())) > Some(0.0),
        slowest_run: all(|row| {
            let own = row.figures().higher_average().filter(|_| !row.has_waited());
            row.slowest_run.or(own)
        })
        .reduce(f64::max),
        rounds: sum(|row| row.rounds),
        samples: sum(|row| row.samples),
        by_run: by_run.collect(),
        profile: Profile::mean(good.iter().map(|it| &it.row.profile)),
        calls: good.iter().flat_map(|it| it.row.calls.clone()).collect(),
        ..lead.clone()
    }
}
