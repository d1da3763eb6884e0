//! Where the cost goes, in words and tables, and as data.

mod data;
mod flame;
mod one;
mod two;

use super::document::Document;
use super::{Format, mail, pretty};
use crate::analysis::explain::{Breakdown, Shift, largest_first};
use crate::analysis::{PooledRuns, caveat};
use crate::model::{Clock, Error, Note, Profiler, Result, Row, group_by, units};
use itertools::Itertools;

/// Over the cells that get a line each.
const OTHERS: &str = "Also profiled (choose one with -s, --modes and --op):";

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum ExplanationFormat {
    Table,
    Json,
    Markdown,
    Mail,
    Folded,
}

/// Of one run, or of the difference between two.
pub struct Explanation<'a> {
    sides: Vec<&'a PooledRuns>,
    cells: Cells<'a>,
}

/// Never empty. The first is the one to show in full: the dearest, or the one that changed most.
enum Cells<'a> {
    One(Vec<Breakdown<'a>>),
    Two(Vec<Shift<'a>>),
}

impl<'a> Explanation<'a> {
    pub fn of(run: &'a PooledRuns) -> Result<Self> {
        let mut cells = profiled(run)?;
        let dearest = cells
            .iter()
            .position_max_by(|a, b| a.total_ns.total_cmp(&b.total_ns));
        cells[..=dearest.unwrap_or(0)].rotate_right(1);
        Ok(Self {
            sides: vec![run],
            cells: Cells::One(cells),
        })
    }

    pub fn between(base: &'a PooledRuns, new: &'a PooledRuns) -> Result<Self> {
        profiled(base).and(profiled(new))?;
        let shifts = largest_first(Shift::all(base, new)?, |shift| shift.whole);
        if shifts.is_empty() {
            return Err(Error::new("the two runs have profiled nothing in common")
                .hint("profile both with the same --sizes, --modes and --offset"));
        }
        Ok(Self {
            sides: vec![base, new],
            cells: Cells::Two(shifts),
        })
    }

    /// `top` is the number of functions to list.
    pub fn show(&self, format: ExplanationFormat, top: usize) -> Vec<u8> {
        let mut document = Document::default();
        match format {
            ExplanationFormat::Json => pretty(&data::json(self)),
            ExplanationFormat::Folded => data::folded(self).into(),
            ExplanationFormat::Mail => {
                document.heading(self.lead());
                mail::sources(&self.sides, &mut document);
                self.details(top, &mut document);
                mail::commands(&self.sides, &mut document);
                document.mail()
            }
            ExplanationFormat::Table | ExplanationFormat::Markdown => {
                document.heading(self.lead());
                document.list(self.sources());
                self.details(top, &mut document);
                let is_markdown = format == ExplanationFormat::Markdown;
                document.show(if is_markdown {
                    Format::Markdown
                } else {
                    Format::Table
                })
            }
        }
    }

    pub fn sources(&self) -> Vec<String> {
        let roles = if self.sides.len() > 1 {
            ["before: ", "after:  "]
        } else {
            ["", ""]
        };
        let lines = self.sides.iter().zip(roles).map(|(side, role)| {
            let flags = side
                .run
                .flags()
                .into_iter()
                .filter(|flag| !flag.starts_with(Profiler::MARK));
            let source = if self.sides.len() > 1 {
                side.title()
            } else {
                side.run.provenance()
            };
            format!(
                "{role}{}",
                [source.as_str()].into_iter().chain(flags).join(", ")
            )
        });
        let caveats = self
            .sides
            .iter()
            .filter_map(|side| caveat(&side.run))
            .unique();
        let incomplete = self.sides.iter().filter(|side| side.run.is_incomplete());
        let incomplete = incomplete.map(|side| format!("{} is incomplete.", side.name));
        lines.chain(caveats).chain(incomplete).collect()
    }

    pub(super) fn name(&self) -> String {
        self.sides
            .iter()
            .rev()
            .map(|side| &side.name)
            .join(" against ")
    }

    /// The answer in a sentence.
    pub(super) fn lead(&self) -> String {
        match &self.cells {
            Cells::One(cells) => one::lead(&cells[0], self.scale()),
            Cells::Two(shifts) => two::lead(&shifts[0], self.scale()),
        }
    }

    pub(super) fn details(&self, top: usize, document: &mut Document) {
        match &self.cells {
            Cells::One(cells) => one::details(cells, self.scale(), top, document),
            Cells::Two(shifts) => two::details(shifts, self.scale(), top, document),
        }
        let notes = self.sides.iter().flat_map(|side| {
            let name = if self.sides.len() > 1 {
                format!("{}: ", side.name)
            } else {
                String::new()
            };
            notes(side)
                .into_iter()
                .chain(self.discrepancy(side))
                .map(move |note| format!("{name}{note}"))
        });
        document.list(notes);
    }

    /// A profile that has been cut short, or has too few samples, must not pass for the whole call.
    fn discrepancy(&self, side: &PooledRuns) -> Option<String> {
        let scale = self.scale();
        let allowed = if scale.is_exact { 0.03 } else { 0.25 };
        let mut cells = Breakdown::all(&side.run).into_iter();
        let odd = cells.find(|it| (it.total_ns / it.measured_ns - 1.0).abs() > allowed)?;
        Some(format!(
            "Warning: the profile of {} adds up to {}, but the stopwatch gave {}.",
            odd.cell,
            scale.show(odd.total_ns),
            scale.show(odd.measured_ns)
        ))
    }

    fn scale(&self) -> Scale {
        let run = &self.sides[0].run;
        Scale {
            clock: run.clock(),
            is_exact: run.profiler() == Some(Profiler::Counted),
        }
    }
}

fn profiled(side: &PooledRuns) -> Result<Vec<Breakdown<'_>>> {
    let cells = Breakdown::all(&side.run);
    if !cells.is_empty() {
        return Ok(cells);
    }
    let error = Error::new(format!("{} has no profile to show", side.name));
    Err(match &notes(side)[..] {
        [] => error
            .hint("name a run folder that mrbench explain made, and sizes and modes that it has"),
        notes => notes.iter().fold(error, Error::hint),
    })
}

/// What could not be measured, and any doubt about the rest.
fn notes(side: &PooledRuns) -> Vec<String> {
    let remarks = |row: &Row| {
        row.notes
            .iter()
            .filter(|note| !matches!(note, Note::Flag(_)))
            .join("; ")
    };
    let groups = group_by(&side.run.rows, |&row| {
        (&row.cell.mode, row.status, remarks(row))
    });
    let noted = groups
        .into_iter()
        .filter(|((.., remarks), _)| !remarks.is_empty());
    let lines = noted.map(|((mode, status, remarks), rows)| {
        let sizes = units::size_range(rows[0].cell.size, rows[rows.len() - 1].cell.size);
        let status = if rows[0].is_ok() {
            String::new()
        } else {
            format!("{}: ", status.name())
        };
        format!("{mode}, {sizes}: {status}{remarks}")
    });
    lines.collect()
}

/// How the figures are shown.
#[derive(Clone, Copy)]
struct Scale {
    clock: Clock,
    /// Counted, and not sampled.
    is_exact: bool,
}

impl Scale {
    fn show(self, ns: f64) -> String {
        if self.is_exact {
            units::whole(ns)
        } else {
            self.clock.figure(ns)
        }
    }

    fn signed(self, ns: f64) -> String {
        format!("{}{}", if ns > 0.0 { "+" } else { "" }, self.show(ns))
    }

    fn per_page(self, ns: f64, pages: u64) -> String {
        match ns / pages as f64 {
            ns if self.clock.is_time() && ns.abs() >= 1.0 => units::duration(ns),
            ns if self.clock.is_time() => format!("{ns:.2} ns"),
            count if count.abs() >= 999.95 => units::whole(count),
            count => format!("{:.1}", (count * 10.0).round() / 10.0 + 0.0),
        }
    }

    /// Follows a figure in a sentence.
    fn unit(self) -> &'static str {
        match (self.is_exact, self.clock.is_time()) {
            (true, _) => " instructions",
            (false, true) => " (sampled)",
            (false, false) => " instructions (sampled)",
        }
    }
}

fn share(part: f64, whole: f64) -> String {
    format!("{:.1}%", part / whole * 100.0)
}
