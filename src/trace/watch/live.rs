//! The table by process that is shown during a watch, and after one that stored no calls.

use super::processes::{Tally, name_of};
use super::watcher::Watcher;
use crate::model::provenance;
use crate::model::units::{self, rough_size, several, whole};
use crate::render::{Document, Table};
use crate::sys::regions::Listed;
use crate::sys::{console, files, host};
use itertools::Itertools;
use std::cmp::Reverse;
use std::time::Duration;

/// The lines around the table's rows.
const FRAME: usize = 10;

/// The part of the terminal that is drawn again and again.
#[derive(Default)]
pub struct Screen {
    lines: usize,
}

impl Screen {
    /// Redraws the screen. `text` gets the number of table rows that fit.
    pub fn show(&mut self, text: impl FnOnce(usize) -> String) {
        let height = usize::from(::console::Term::stdout().size().0);
        let text = text(height.saturating_sub(FRAME).max(1));
        self.clear();
        self.lines = text.lines().count();
        let _ = console::print(text);
    }

    pub fn clear(&mut self) {
        if self.lines > 0 {
            let _ = ::console::Term::stdout().clear_last_lines(std::mem::take(&mut self.lines));
        }
    }
}

/// The processes that spent longest in calls come first, and then those that hold most.
pub fn table(watcher: &Watcher, listed: Option<&[Listed]>, age: Duration, most: usize) -> String {
    let (processes, clock) = (&watcher.processes, host::clock());
    let held = listed
        .iter()
        .copied()
        .flatten()
        .filter_map(|it| Some((it.pid?, it.bytes)))
        .into_group_map();
    let tally = |pid: &u32| {
        processes
            .by_pid
            .get(pid)
            .map(|it| it.tally)
            .unwrap_or_default()
    };
    let bytes = |pid: &u32| held.get(pid).into_iter().flatten().sum::<u64>();
    let callers = processes.by_pid.keys().filter(|pid| tally(pid).has_calls());
    let pids = callers
        .chain(held.keys().filter(|&&pid| processes.has(pid)))
        .unique();
    let figures = |it: Tally| {
        [it.registrations, it.deregistrations, it.failures]
            .map(|count| whole(count as f64))
            .into_iter()
            .chain([clock.figure(it.ns as f64)])
    };
    let row = |pid: &u32| {
        let known = processes
            .by_pid
            .get(pid)
            .filter(|it| !it.program.is_empty());
        let program = known.map_or_else(|| name_of(*pid), |it| it.program.clone());
        let words = [
            format!("{program} (pid {pid})"),
            known
                .and_then(|it| it.container.clone())
                .unwrap_or("none".into()),
        ];
        let holds = listed.map(|_| {
            [
                whole(held.get(pid).map_or(0, Vec::len) as f64),
                rough_size(bytes(pid)),
            ]
        });
        words
            .into_iter()
            .chain(figures(tally(pid)))
            .chain(holds.unwrap_or_default())
            .collect()
    };
    let ended = Some(processes.ended).filter(Tally::has_calls);
    let ended = ended.map(|it| {
        ["all that have ended".into(), String::new()]
            .into_iter()
            .chain(figures(it))
            .chain([String::new(), String::new()])
            .collect()
    });
    let rows = pids
        .sorted_by_key(|pid| (Reverse((tally(pid).ns, bytes(pid))), **pid))
        .take(most)
        .map(row)
        .chain(ended)
        .collect_vec();

    let mut document = Document::default();
    let devices = files::entries("/sys/class/infiniband")
        .iter()
        .map(|path| files::name(path))
        .join(" and ");
    document.heading(format!(
        "By process, after {}",
        units::duration(age.as_nanos() as f64)
    ));
    document.list(
        [provenance(&devices, &host::kernel(), clock)]
            .into_iter()
            .chain((watcher.lost_calls() > 0).then(|| {
                format!(
                    "{} could not be recorded.",
                    several(watcher.lost_calls(), "call")
                )
            }))
            .chain(
                rows.is_empty()
                    .then(|| "No process has made a call or holds a region.".into()),
            ),
    );
    document.table(Table::new(
        &[
            "process",
            "container",
            "regs",
            "deregs",
            "failed",
            clock.quantity(),
            "regions",
            "size",
        ],
        2,
        rows,
    ));
    document.text()
}
