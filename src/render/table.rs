//! A table as text, Markdown or HTML.

use super::escape::{markdown, markup};
use crate::sys::console::printable;
use comfy_table::{CellAlignment, presets};
use itertools::Itertools;
use textwrap::WordSplitter;
use textwrap::core::display_width;

/// Before each column.
const GAP: usize = 2;
/// A column of words is wrapped no narrower than this, and only a longer word is broken.
const NARROWEST: usize = 12;
const LONGEST_WORD: usize = 36;

#[derive(Clone, Default)]
pub struct Table {
    /// An optional row above the header, which names groups of columns; empty if unused.
    pub groups: Vec<String>,
    pub header: Vec<String>,
    pub rows: Vec<Vec<String>>,
    /// How many leading columns are words, set flush left. The rest are figures.
    pub words: usize,
    /// How many leading columns name the row. They are repeated if the table is shown in parts.
    pub keys: usize,
    /// How many columns may be left off its end when there is no room, step by step.
    pub spare: Vec<usize>,
}

impl Table {
    pub fn new(header: &[&str], words: usize, rows: impl IntoIterator<Item = Vec<String>>) -> Self {
        Self {
            groups: Vec::new(),
            header: header.iter().map(|&name| name.into()).collect(),
            rows: rows.into_iter().collect(),
            words,
            keys: words,
            spare: Vec::new(),
        }
    }

    pub(super) fn remove_column(&mut self, column: usize) {
        for line in self.rows.iter_mut().chain([&mut self.header]) {
            line.remove(column);
        }
        self.words -= usize::from(column < self.words);
        self.keys -= usize::from(column < self.keys);
    }

    /// To fit the width, it drops spare columns, then wraps words, then comes in parts.
    pub(super) fn text(&self, width: usize) -> String {
        let mut columns = (0..self.header.len()).collect_vec();
        for spare in &self.spare {
            if self.width_of(&columns, Self::natural_width) > width {
                columns.truncate(columns.len() - spare);
            }
        }
        let (keys, figures) = columns.split_at(self.keys.min(columns.len()));
        let mut parts = vec![keys.to_vec()];
        for group in figures.chunk_by(|&a, &b| self.are_grouped(a, b, width)) {
            let part = parts.last_mut().expect("there is one to begin with");
            let fits = self.width_of(&[part, group].concat(), Self::least_width) <= width;
            if fits || part.len() == keys.len() {
                part.extend(group);
            } else {
                parts.push([keys, group].concat());
            }
        }
        parts.iter().map(|part| self.part(part, width)).join("\n")
    }

    /// Whether two columns should stay together, and their whole group can.
    fn are_grouped(&self, a: usize, b: usize, width: usize) -> bool {
        let group = self.groups.get(a);
        let all =
            (0..self.header.len()).filter(|&it| it < self.keys || self.groups.get(it) == group);
        group.is_some()
            && group == self.groups.get(b)
            && self.width_of(&all.collect_vec(), Self::least_width) <= width
    }

    fn column(&self, column: usize) -> impl Iterator<Item = String> {
        let lines = [&self.groups, &self.header].into_iter().chain(&self.rows);
        let lines = lines.filter(|line| !line.is_empty());
        lines.map(move |line| {
            line.get(column)
                .map_or(String::new(), |text| printable(text))
        })
    }

    fn natural_width(&self, column: usize) -> usize {
        self.column(column)
            .map(|text| display_width(&text))
            .max()
            .unwrap_or(0)
    }

    fn least_width(&self, column: usize) -> usize {
        if column >= self.words {
            return self.natural_width(column);
        }
        let longest = self
            .column(column)
            .filter_map(|text| text.split(' ').map(display_width).max())
            .max();
        let least = longest.unwrap_or(0).clamp(NARROWEST, LONGEST_WORD);
        least.min(self.natural_width(column))
    }

    fn width_of(&self, columns: &[usize], of_one: fn(&Self, usize) -> usize) -> usize {
        columns
            .iter()
            .map(|&column| GAP + of_one(self, column))
            .sum()
    }

    fn part(&self, columns: &[usize], width: usize) -> String {
        let mut widths = columns
            .iter()
            .map(|&it| self.natural_width(it))
            .collect_vec();
        let least = columns.iter().map(|&it| self.least_width(it)).collect_vec();
        for _ in width..self.width_of(columns, Self::natural_width) {
            // Long words are broken only when nothing else is left to give.
            let can_give = |&at: &usize| columns[at] < self.words && widths[at] > NARROWEST;
            let givers = (0..columns.len()).filter(can_give);
            if let Some(at) = givers.max_by_key(|&at| (widths[at] > least[at], widths[at])) {
                widths[at] -= 1;
            }
        }
        let texts = columns
            .iter()
            .map(|&it| self.column(it).collect_vec())
            .collect_vec();
        let mut table = comfy_table::Table::new();
        for line in 0..texts[0].len() {
            table.add_row(texts.iter().zip(&widths).map(|(column, &width)| {
                let options =
                    textwrap::Options::new(width).word_splitter(WordSplitter::NoHyphenation);
                textwrap::fill(&column[line], options)
            }));
        }
        for (column, &place) in table
            .load_style(presets::NOTHING)
            .column_iter_mut()
            .zip(columns)
        {
            column.set_padding((GAP as u16, 0));
            if place >= self.words {
                column.set_cell_alignment(CellAlignment::Right);
            }
        }
        table.trim_fmt() + "\n"
    }

    pub(super) fn markdown(&self) -> String {
        let mut table = comfy_table::Table::new();
        for row in [&self.flat_header()].into_iter().chain(&self.rows) {
            table.add_row(row.iter().map(|cell| markdown(cell)));
        }
        for column in table.column_iter_mut().skip(self.words) {
            column.set_cell_alignment(CellAlignment::Right);
        }
        let mut lines: Vec<_> = table.load_style(presets::ASCII_MARKDOWN).lines().collect();
        // The library's own rule would not carry the alignment.
        let rules = table
            .column_max_content_widths()
            .into_iter()
            .enumerate()
            .map(|(column, width)| {
                "-".repeat(usize::from(width).max(2) - 1)
                    + if column < self.words { "-" } else { ":" }
            });
        lines.insert(1, format!("| {} |", rules.collect::<Vec<_>>().join(" | ")));
        lines.join("\n") + "\n"
    }

    pub(super) fn html(&self) -> String {
        let head = self.html_row("th", &self.flat_header());
        let body: String = self
            .rows
            .iter()
            .map(|cells| self.html_row("td", cells))
            .collect();
        format!(
            "<div class=\"scroll\"><table>\n<thead>{head}</thead>\n<tbody>\n{body}</tbody></table></div>\n"
        )
    }

    fn html_row(&self, tag: &str, cells: &[String]) -> String {
        let mut row = String::from("<tr>");
        for (column, text) in cells.iter().enumerate() {
            let class = if column < self.words {
                ""
            } else {
                " class=\"figure\""
            };
            row += &format!("<{tag}{class}>{}</{tag}>", markup(text));
        }
        row + "</tr>\n"
    }

    /// The header in one row, each name after its group's.
    fn flat_header(&self) -> Vec<String> {
        let groups = self
            .groups
            .iter()
            .map(String::as_str)
            .chain(std::iter::repeat(""));
        self.header
            .iter()
            .zip(groups)
            .map(|(name, group)| format!("{group} {name}").trim().into())
            .collect()
    }
}

#[test]
fn a_table_fits_any_width_and_keeps_every_figure() {
    let mut random = fastrand::Rng::with_seed(3);
    for _ in 0..200 {
        let (figures, width) = (random.usize(1..14), random.usize(60..130));
        let rows = (0..3).map(|row| {
            let words = (0..random.u8(1..20))
                .map(|_| "w".repeat(random.usize(1..50)))
                .join(" ");
            let figures = (0..figures).map(|column| format!("<{row}.{column}>"));
            [words].into_iter().chain(figures).collect()
        });
        let text = Table::new(&vec!["name"; 1 + figures], 1, rows.collect_vec()).text(width);
        assert!(text.lines().all(|line| line.len() <= width), "{text}");
        assert_eq!(text.matches('<').count(), 3 * figures);
    }
}
