//! A table as text, Markdown or HTML.

use super::escape::{markdown, markup};
use crate::sys::console::printable;
use comfy_table::{CellAlignment, presets};

#[derive(Default)]
pub struct Table {
    /// An optional row above the header, which names groups of columns; empty if unused.
    pub groups: Vec<String>,
    pub header: Vec<String>,
    pub rows: Vec<Vec<String>>,
    /// How many leading columns are words, set flush left. The rest are figures.
    pub words: usize,
}

impl Table {
    pub fn new(header: &[&str], words: usize, rows: impl IntoIterator<Item = Vec<String>>) -> Self {
        Self {
            groups: Vec::new(),
            header: header.iter().map(|&name| name.into()).collect(),
            rows: rows.into_iter().collect(),
            words,
        }
    }

    pub(super) fn text(&self) -> String {
        let mut table = self.lay_out(&[&self.groups, &self.header], printable);
        table.load_style(presets::NOTHING);
        for column in table.column_iter_mut() {
            column.set_padding((2, 0));
        }
        table.trim_fmt() + "\n"
    }

    pub(super) fn markdown(&self) -> String {
        let mut table = self.lay_out(&[&self.flat_header()], markdown);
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

    fn lay_out(&self, headers: &[&Vec<String>], escape: fn(&str) -> String) -> comfy_table::Table {
        let mut table = comfy_table::Table::new();
        for row in headers
            .iter()
            .copied()
            .filter(|row| !row.is_empty())
            .chain(&self.rows)
        {
            table.add_row(row.iter().map(|cell| escape(cell)));
        }
        for column in table.column_iter_mut().skip(self.words) {
            column.set_cell_alignment(CellAlignment::Right);
        }
        table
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
