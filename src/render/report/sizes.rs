//! Tables of size by mode, or by side, to paste into a paper or a page.

use crate::analysis::PooledRuns;
use crate::analysis::gate::capacity::{is_capacity, without_result};
use crate::model::{Cell, Mode, Row, Status, group_by, units};
use crate::render::Format;
use crate::render::document::Document;
use crate::render::escape::latex;
use crate::render::phrases::ratio;
use crate::render::pivot::pivot;
use crate::render::sources::sources;
use crate::render::table::Table;
use itertools::Itertools;

/// `\section` exists once a class is loaded. So the file compiles by itself, and also as an `\input`.
const LATEX_OPENING: &str = r"% Compile this file, \input it, or copy a table from it. It needs no package.
\def\mrbenchend{}
\ifdefined\section\else\documentclass{article}\begin{document}\def\mrbenchend{\end{document}}\fi
";

/// About this many characters of a table fit across a page.
const PAGE_WIDTH: usize = 92;

/// Each table with its caption, and the number of its leading columns that say which row it is.
pub struct SizeTables(Vec<(String, Table, usize)>);

impl SizeTables {
    /// One side gets a table for each call. Several, which share a clock, get one for each mode and call.
    pub fn of(sides: &[PooledRuns]) -> Self {
        // As in a comparison, sides of one offset each are matched whatever those offsets are.
        let has_one_offset =
            |side: &PooledRuns| side.run.rows.iter().map(|row| row.cell.offset).all_equal();
        let drops_offsets = sides.len() > 1 && sides.iter().all(has_one_offset);
        let rows = sides
            .iter()
            .enumerate()
            .flat_map(|(at, side)| side.run.rows.iter().map(move |row| (at, row)));
        let tables = group_by(rows, |(_, Row { cell, .. })| {
            (
                &cell.workload,
                (sides.len() > 1).then_some(&cell.mode),
                &cell.op,
            )
        });
        let tables = tables.into_values().filter_map(|rows| {
            let first = &rows[0].1.cell;
            let place = |row: &Row, column: String| Cell {
                mode: Mode::REFERENCE,
                op: column.into(),
                offset: if drops_offsets { 0 } else { row.cell.offset },
                ..without_result(&row.cell)
            };
            let supported = rows
                .iter()
                .filter(|(_, row)| row.status != Status::Unsupported);
            let modes = supported
                .map(|(_, row)| &row.cell.mode)
                .unique()
                .collect_vec();
            let rows = rows
                .iter()
                .filter(|(_, row)| modes.contains(&&row.cell.mode));
            let mut entries = Vec::new();
            for &(at, row) in rows.clone() {
                let column = match sides {
                    [_] => row.cell.mode.to_string(),
                    _ => sides[at].name.clone(),
                };
                entries.push((place(row, column), figure(row)));
            }
            for &(at, row) in rows.clone().filter(|(at, _)| *at > 0) {
                let own = place(
                    row,
                    match sides.len() {
                        2 => "ratio".into(),
                        _ => format!("ratio of {}", sides[at].name),
                    },
                );
                let mut in_base = rows.clone().filter(|(at, _)| *at == 0);
                let base = in_base.find(|(_, base)| place(base, own.op.to_string()) == own);
                let figures = base.and_then(|(_, base)| result(base)).zip(result(row));
                entries.push((
                    own,
                    figures.map_or("-".into(), |(base, new)| ratio(new / base)),
                ));
            }
            let mut table = pivot(entries.iter().map(|(cell, text)| (cell, text.clone())));
            let mut keys = table.groups.drain(..).take_while(String::is_empty).count();
            if is_capacity(first) && keys > 0 {
                table.remove_column(0);
                keys -= 1;
            }
            (!entries.is_empty()).then(|| (caption(first, sides), table, keys))
        });
        Self(tables.collect())
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn markdown(self) -> Vec<u8> {
        let mut document = Document::default();
        for (caption, table, _) in self.0 {
            document.paragraph(caption);
            document.table(table);
        }
        document.show(Format::Markdown)
    }

    pub fn latex(self) -> Vec<u8> {
        let parts = self.0.iter().flat_map(|(caption, table, keys)| {
            table
                .in_parts(*keys, PAGE_WIDTH)
                .into_iter()
                .map(move |part| (caption, part))
        });
        let mut tables = parts.map(|(caption, table)| {
            format!(
                "\n\\begin{{table*}}\n\\centering\\scriptsize\\tabcolsep=3pt\n\\caption{{{}}}\n{}\\end{{table*}}\n",
                latex(caption),
                table.latex()
            )
        });
        format!("{LATEX_OPENING}{}\\mrbenchend\n", tables.join("")).into()
    }
}

/// What a row found: its time or count, or for a ceiling its size.
fn result(row: &Row) -> Option<f64> {
    row.typical().map(|ns| {
        if is_capacity(&row.cell) {
            row.cell.size as f64
        } else {
            ns
        }
    })
}

/// As in "1.29 (1.10–2.31)".
fn figure(row: &Row) -> String {
    let show = |ns: f64| match row.clock.is_time() {
        true => units::three_digits(ns / 1000.0),
        false => units::whole(ns),
    };
    match (row.typical(), row.stats.min.zip(row.stats.p99)) {
        (None, _) => row.status.name().into(),
        _ if is_capacity(&row.cell) => {
            units::three_digits(row.cell.size as f64 / units::MIB as f64)
        }
        (Some(ns), None) => show(ns),
        (Some(ns), Some((low, high))) => format!("{} ({}–{})", show(ns), show(low), show(high)),
    }
}

fn caption(cell: &Cell, sides: &[PooledRuns]) -> String {
    let measured = sides
        .iter()
        .flat_map(|side| &side.run.rows)
        .filter(|row| row.is_ok());
    let mut statistics = measured
        .map(|row| row.stats.median.map_or("mean", |_| "median"))
        .unique();
    let unit = if sides[0].clock().is_time() {
        "µs"
    } else {
        "instructions"
    };
    let ratios = sides
        .get(1)
        .map(|_| format!("Each ratio is relative to {}", sides[0].name));
    let sources = sources(&sides.iter().collect_vec(), ["", ""], |side| {
        side.run.flags()
    });
    let mode = (sides.len() > 1).then(|| format!(" in {} mode", cell.mode));
    let is_implied = [Cell::IMPLIED_WORKLOAD, cell.op.name()].contains(&&*cell.workload);
    let workload = (!is_implied).then(|| format!(" of the {} workload", cell.workload));
    let what = format!(
        "{}{}{}",
        cell.op,
        workload.unwrap_or_default(),
        mode.unwrap_or_default()
    );
    let lead = match is_capacity(cell) {
        true => format!("The most that could be registered, in MiB, by the search {what}"),
        false => format!(
            "The {} cost in {unit} of the call {what}, with the minimum and the 99th percentile in brackets",
            statistics.join(" or ")
        ),
    };
    let sentences = [lead].into_iter().chain(ratios).chain(sources);
    sentences
        .map(|it| format!("{}.", it.trim_end_matches('.')))
        .join(" ")
}
