//! A table as text, Markdown, HTML or LaTeX.

use super::escape::{latex, markdown, markup};
use crate::model::group_by;
use crate::sys::console::printable;
use comfy_table::{CellAlignment, presets};
use itertools::Itertools;
use std::cmp::Reverse;
use textwrap::WordSplitter;
use textwrap::core::display_width;

/// The spaces before each column.
const GAP: usize = 2;
/// A word is never shortened below this.
const SHORTEST: usize = 8;
/// The most ops that fit side by side in 80 columns.
const MOST_OPS: usize = 5;

#[derive(Clone, Default)]
pub struct Table {
    /// An optional row above the header, with the mode of each column. It is empty for the leading columns.
    pub groups: Vec<String>,
    pub header: Vec<String>,
    pub rows: Vec<Vec<String>>,
    /// How many leading columns are words, set flush left. The rest are figures.
    pub words: usize,
    /// When the table is too wide, columns are dropped from its end in steps. Each entry is the number of columns in one
    /// step.
    pub spare: Vec<usize>,
}

impl Table {
    pub fn new(header: &[&str], words: usize, rows: impl IntoIterator<Item = Vec<String>>) -> Self {
        Self {
            groups: Vec::new(),
            header: header.iter().map(|&name| name.into()).collect(),
            rows: rows.into_iter().collect(),
            words,
            spare: Vec::new(),
        }
    }

    pub(super) fn remove_column(&mut self, column: usize) {
        for line in self.rows.iter_mut().chain([&mut self.header]) {
            line.remove(column);
        }
        self.words -= usize::from(column < self.words);
    }

    /// The same figures in fewer columns: a row for each mode or, if there are many ops, for each op.
    pub(super) fn narrowed(&self) -> Self {
        let keys = self.groups.iter().take_while(|it| it.is_empty()).count();
        let (name, down, across) = match self.header[keys..].iter().unique().count() > MOST_OPS {
            true => ("op", &self.header, &self.groups),
            false => ("mode", &self.groups, &self.header),
        };
        let lines = group_by(keys..down.len(), |&at| &down[at]);
        let fullest_first = lines
            .values()
            .sorted_by_key(|columns| Reverse(columns.len()));
        let titles = fullest_first
            .flatten()
            .map(|&at| &*across[at])
            .unique()
            .collect_vec();
        let rows =
            self.rows
                .iter()
                .cartesian_product(&lines)
                .filter_map(|(row, (&label, columns))| {
                    let figure = |title: &&str| {
                        columns
                            .iter()
                            .find(|&&at| across[at] == *title)
                            .map_or("-", |&at| &row[at])
                    };
                    let line = row[..keys]
                        .iter()
                        .chain([label])
                        .map(String::as_str)
                        .chain(titles.iter().map(figure));
                    titles
                        .iter()
                        .any(|title| figure(title) != "-")
                        .then(|| line.map(String::from).collect())
                });
        let header = self.header[..keys].iter().map(String::as_str).chain([name]);
        Self::new(
            &header.chain(titles.iter().copied()).collect_vec(),
            self.words,
            rows,
        )
    }

    /// To fit the width, it turns modes or ops into rows, drops spare columns, wraps cells at their spaces, and shortens the longest words.
    pub(super) fn text(&self, width: usize) -> String {
        let lines = [&self.groups, &self.header]
            .into_iter()
            .chain(&self.rows)
            .filter(|line| !line.is_empty());
        let cell = |line: &Vec<String>, column: usize| {
            line.get(column)
                .map_or(String::new(), |text| printable(text))
        };
        let widest = |column: usize, separator: char| {
            let of_cell = |text: String| text.split(separator).map(display_width).max();
            lines
                .clone()
                .filter_map(|line| of_cell(cell(line, column)))
                .max()
                .unwrap_or(0)
        };
        let mut whole = (0..self.header.len())
            .map(|column| widest(column, '\n'))
            .collect_vec();
        let fits = |widths: &[usize]| widths.iter().map(|it| GAP + it).sum::<usize>() <= width;
        if !fits(&whole) && !self.groups.is_empty() {
            return self.narrowed().text(width);
        }
        for spare in &self.spare {
            if !fits(&whole) {
                whole.truncate(whole.len() - spare);
            }
        }
        let by_word = (0..whole.len())
            .map(|column| widest(column, ' '))
            .collect_vec();
        let least = |longest: usize, figures: &[usize]| {
            let words = by_word[..self.words].iter().map(|&it| it.min(longest));
            words
                .chain(figures[self.words..].iter().copied())
                .collect_vec()
        };
        let figures = if fits(&least(3 * SHORTEST, &whole)) {
            &whole
        } else {
            &by_word
        };
        let longest = (SHORTEST..=width)
            .rev()
            .find(|&it| fits(&least(it, figures)))
            .unwrap_or(SHORTEST);
        let mut widths = least(longest, figures);
        // What room is left goes to the narrowest columns that are wrapped.
        while let Some(column) = (0..whole.len())
            .filter(|&at| widths[at] < whole[at])
            .min_by_key(|&at| (at < self.words, widths[at]))
        {
            widths[column] += 1;
            if !fits(&widths) {
                widths[column] -= 1;
                break;
            }
        }
        let mut table = comfy_table::Table::new();
        for line in lines.clone() {
            table.add_row(widths.iter().enumerate().map(|(column, &width)| {
                let text = cell(line, column)
                    .split(' ')
                    .map(|word| shortened(word, width))
                    .join(" ");
                textwrap::fill(
                    &text,
                    textwrap::Options::new(width).word_splitter(WordSplitter::NoHyphenation),
                )
            }));
        }
        for (place, column) in table
            .load_style(presets::NOTHING)
            .column_iter_mut()
            .enumerate()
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

    /// Tables of at most about `width` characters, which share out the columns. Each repeats the first `keys`.
    pub(super) fn in_parts(&self, keys: usize, width: usize) -> Vec<Self> {
        let lines = || [&self.header].into_iter().chain(&self.rows);
        let room = |column: &usize| {
            GAP + lines()
                .map(|it| display_width(&it[*column]))
                .max()
                .unwrap_or(0)
        };
        let mut parts: Vec<Vec<usize>> = Vec::new();
        for column in keys..self.header.len() {
            match parts.last_mut() {
                Some(part) if part.iter().chain([&column]).map(room).sum::<usize>() <= width => {
                    part.push(column)
                }
                _ => parts.push((0..keys).chain([column]).collect()),
            }
        }
        let of_columns = |part: Vec<usize>| {
            let mut lines = lines().map(|line| part.iter().map(|&at| line[at].clone()).collect());
            Self {
                header: lines.next().unwrap_or_default(),
                rows: lines.collect(),
                ..self.clone()
            }
        };
        parts.into_iter().map(of_columns).collect()
    }

    pub(super) fn latex(&self) -> String {
        let line = |cells: &Vec<String>| cells.iter().map(|it| latex(it)).join(" & ") + " \\\\\n";
        format!(
            "\\begin{{tabular}}{{{}}}\n\\hline\n{}\\hline\n{}\\hline\n\\end{{tabular}}\n",
            "l".repeat(self.words) + &"r".repeat(self.header.len() - self.words),
            line(&self.flat_header()),
            self.rows.iter().map(line).join("")
        )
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

/// Keeps both ends, because names and paths differ at either.
fn shortened(word: &str, width: usize) -> String {
    if display_width(word) <= width {
        return word.into();
    }
    let start = console::truncate_str(word, width / 3, "");
    let backwards = word.chars().rev().collect::<String>();
    let end = console::truncate_str(&backwards, width.saturating_sub(width / 3 + 3), "");
    format!("{start}...{}", end.chars().rev().collect::<String>())
}

#[test]
fn a_table_is_printed_once_and_keeps_every_figure() {
    let mut random = fastrand::Rng::with_seed(3);
    for _ in 0..200 {
        let (figures, width) = (random.usize(1..8), random.usize(60..130));
        let rows = (0..3).map(|row| {
            let words = (0..random.u8(1..20))
                .map(|_| format!("[{}]", "w".repeat(random.usize(1..50))))
                .join(" ");
            let figures = (0..figures).map(|column| format!("<{row}.{column}>"));
            [words].into_iter().chain(figures).collect()
        });
        let text = Table::new(&vec!["name"; 1 + figures], 1, rows.collect_vec()).text(width);
        let is_unbroken = |line: &str| line.matches('[').count() == line.matches(']').count();
        assert!(
            text.lines()
                .all(|line| line.len() <= width && is_unbroken(line)),
            "{text}"
        );
        assert_eq!(
            [text.matches('<').count(), text.matches("name").count()],
            [3 * figures, 1 + figures]
        );
    }
}
