//! Where the cost goes, in words and tables, and as data.

mod data;
mod flame;
mod one;
mod two;

use super::document::Document;
use super::sources::sources;
use super::{Format, mail, pretty, runs};
use crate::analysis::explain::{BeforeAndAfter, Breakdown, Shift, largest_first};
use crate::analysis::{PooledRuns, caveat, differences};
use crate::model::{Clock, Error, Note, Profiler, Result, Row, units};
use itertools::Itertools;

/// The most cells that get a line each, after the one that is shown in full.
const MOST_OTHERS: usize = 3;
const MOST_DIFFERENCES: usize = 4;

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum ExplanationFormat {
    Table,
    Json,
    Markdown,
    Mail,
    Folded,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Reader {
    Terminal,
    Mail,
    /// HTML or Markdown.
    Page,
}

/// Explains one run, or the difference between two.
pub struct Explanation<'a> {
    sides: Vec<&'a PooledRuns>,
    /// Each side's cells, in the order of its rows. No side is empty.
    breakdowns: Vec<Vec<Breakdown<'a>>>,
    /// With two sides, the cells that both have, from the one that changed most. Else empty.
    shifts: Vec<Shift<'a>>,
}

impl<'a> Explanation<'a> {
    pub fn of(run: &'a PooledRuns) -> Result<Self> {
        Ok(Self {
            sides: vec![run],
            breakdowns: vec![profiled(run)?],
            shifts: Vec::new(),
        })
    }

    pub fn between(base: &'a PooledRuns, new: &'a PooledRuns) -> Result<Self> {
        let (earlier, later) = (profiled(base)?, profiled(new)?);
        let shifts = largest_first(
            Shift::all([base, new], &earlier, &later)?,
            |shift| match new.clock().is_time() {
                true => shift.whole,
                false => BeforeAndAfter::sum([shift.whole, shift.wait]),
            },
        );
        if shifts.is_empty() {
            return Err(Error::new("the two runs have profiled nothing in common")
                .hint("profile both with the same --sizes, --modes and --offset"));
        }
        Ok(Self {
            sides: vec![base, new],
            breakdowns: vec![earlier, later],
            shifts,
        })
    }

    /// The first side's cells, from the one that costs most.
    fn cells(&self) -> Vec<&Breakdown<'a>> {
        self.breakdowns[0]
            .iter()
            .sorted_by(|a, b| b.whole_ns().total_cmp(&a.whole_ns()))
            .collect()
    }

    /// `top` is the number of functions to list.
    pub fn show(&self, format: ExplanationFormat, top: usize) -> Vec<u8> {
        let document = |reader| {
            let mut document = Document::default();
            document.heading(self.lead());
            if reader == Reader::Mail {
                let modes = self.breakdowns[0].iter().map(|it| &it.cell.mode);
                mail::introduce(&self.sides[0].run, modes, &mut document);
            }
            document.list(self.sources().into_iter().chain(self.warnings()));
            self.details(reader, top, &mut document);
            document
        };
        match format {
            ExplanationFormat::Json => pretty(&data::json(self)),
            ExplanationFormat::Folded => data::folded(self).into(),
            ExplanationFormat::Table => document(Reader::Terminal).show(Format::Table),
            ExplanationFormat::Markdown => document(Reader::Page).show(Format::Markdown),
            ExplanationFormat::Mail => {
                let mut document = document(Reader::Mail);
                mail::builds(&self.sides, &mut document);
                mail::commands(&self.sides, &mut document);
                document.mail()
            }
        }
    }

    pub fn sources(&self) -> Vec<String> {
        // The first sentence already says how the run was profiled.
        sources(&self.sides, ["before: ", "after:  "], |side| {
            side.run
                .flags()
                .into_iter()
                .filter(|flag| !flag.starts_with(Profiler::MARK))
                .collect()
        })
    }

    /// What could not be measured, and whatever may make the rest mislead.
    pub fn warnings(&self) -> Vec<String> {
        let of_sides = self
            .sides
            .iter()
            .zip(&self.breakdowns)
            .flat_map(|(side, cells)| {
                let name = if self.sides.len() > 1 {
                    format!("{}: ", side.name)
                } else {
                    String::new()
                };
                let lines = self.discrepancy(cells).into_iter().chain(notes(side));
                lines.map(move |line| format!("{name}{line}"))
            });
        self.other_differences()
            .into_iter()
            .chain(of_sides)
            .collect()
    }

    /// Differences between the sides that the source lines do not show, and that may be the real cause.
    fn other_differences(&self) -> Option<String> {
        let shown = [
            "kernel",
            "kernel_build",
            "device",
            "option.cold",
            "option.state",
            "rounds",
            "iters",
        ];
        let environments = self
            .sides
            .iter()
            .map(|side| &side.run.environment)
            .collect_vec();
        let mut boots = self.sides.iter().map(|side| side.run.facts.lab.as_ref());
        let are_appended = boots.all(|lab| lab.is_some_and(|lab| lab.side.is_some()));
        let mut keys = differences(&environments)?
            .into_iter()
            .map(|it| it.key)
            .collect_vec();
        keys.retain(|key| !shown.contains(&key.as_str()));
        keys.retain(|key| !are_appended || key != "kernel_command_line");
        let more = if keys.len() > MOST_DIFFERENCES {
            ", etc."
        } else {
            ""
        };
        let keys = keys.iter().take(MOST_DIFFERENCES).join(", ");
        (!keys.is_empty())
            .then(|| format!("They also differ in {keys}{more} (mrbench compare shows how)."))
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
        match self.shifts.first() {
            None => one::lead(self.cells()[0], self.scale()),
            Some(shift) => two::lead(shift, self.scale()),
        }
    }

    pub(super) fn details(&self, reader: Reader, top: usize, document: &mut Document) {
        let scale = self.scale();
        let is_a_nic = |side: usize| caveat(&self.sides[side].run).is_none();
        let mut others = match &self.shifts[..] {
            [] => {
                let cells = self.cells();
                document.list(one::facts(cells[0], is_a_nic(0)));
                one::details(cells[0], scale, top, document);
                cells[1..]
                    .iter()
                    .map(|cell| one::in_a_line(cell, scale))
                    .collect_vec()
            }
            shifts => {
                let [before, after] = [0, 1].map(|side| {
                    let own = self.breakdowns[side]
                        .iter()
                        .filter(|it| it.cell == shifts[0].cell);
                    own.flat_map(|it| one::facts(it, is_a_nic(side)))
                        .collect_vec()
                });
                let only = |side, own: &[String], other: &[String]| {
                    let own = own.iter().filter(|it| !other.contains(it));
                    own.map(|it| format!("{side}: {it}")).collect_vec()
                };
                document.list(
                    [
                        only("Before", &before, &after),
                        only("After", &after, &before),
                    ]
                    .concat(),
                );
                two::details(&shifts[0], scale, reader, top, document);
                shifts[1..]
                    .iter()
                    .map(|shift| two::in_a_line(shift, scale))
                    .collect()
            }
        };
        if others.is_empty() {
            return;
        }
        let mut caption = String::from("Also profiled");
        if reader == Reader::Terminal {
            if others.len() > MOST_OTHERS {
                caption += &format!(", {MOST_OTHERS} of {}", others.len());
            }
            others.truncate(MOST_OTHERS);
            caption += " (choose one with -s, --modes and --op)";
        }
        document.paragraph(caption + ":");
        document.list(others);
    }

    fn discrepancy(&self, cells: &[Breakdown]) -> Option<String> {
        let (scale, odd) = (self.scale(), cells.iter().find(|cell| !cell.adds_up())?);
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
    let is_measured = side.run.rows.iter().any(Row::is_ok);
    Err(match is_measured {
        true if side.run.profiler() == Some(Profiler::Sampled) => error.hint(
            "no sample fell inside a timed call; make more calls with -n, or choose a larger size",
        ),
        true => error.hint("name a run folder that mrbench explain made, with its profile.csv"),
        false => notes(side).into_iter().fold(error, Error::hint),
    })
}

/// What could not be measured, and any doubt about the rest.
fn notes(side: &PooledRuns) -> Vec<String> {
    let mut rows = side.run.rows.clone();
    for row in &mut rows {
        row.notes.retain(|note| !matches!(note, Note::Flag(_)));
    }
    runs::notes(&rows.iter().collect_vec())
}

/// How the figures are shown.
#[derive(Clone, Copy)]
struct Scale {
    clock: Clock,
    /// True for counts, and false for samples.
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

    /// The unit to put after a figure in a sentence.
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
