//! Headings, sentences and tables, written once and shown as text, Markdown or HTML.
//! All text is escaped here, so the code that builds a document never has to.

use super::Format;
use super::svg::Chart;
use crate::console::printable;

#[derive(Default)]
pub struct Table {
    /// An optional row above the header, which names groups of columns; empty if unused.
    pub groups: Vec<String>,
    pub header: Vec<String>,
    pub rows: Vec<Vec<String>>,
    /// How many leading columns are words, set flush left. The rest are figures.
    pub words: usize,
}

enum Block {
    Heading(String),
    Paragraph(String),
    List(Vec<String>),
    Table(Table),
    /// These two appear in HTML alone.
    Chart(Chart),
    Fold(String, Document),
}

#[derive(Default)]
pub struct Document(Vec<Block>);

impl Document {
    pub fn heading(&mut self, text: impl Into<String>) {
        self.0.push(Block::Heading(text.into()));
    }

    pub fn paragraph(&mut self, text: impl Into<String>) {
        self.0.push(Block::Paragraph(text.into()));
    }

    pub fn list(&mut self, items: impl IntoIterator<Item = String>) {
        let items: Vec<_> = items.into_iter().collect();
        if !items.is_empty() {
            self.0.push(Block::List(items));
        }
    }

    pub fn table(&mut self, table: Table) {
        if !table.rows.is_empty() {
            self.0.push(Block::Table(table));
        }
    }

    pub(super) fn chart(&mut self, chart: Chart) {
        self.0.push(Block::Chart(chart));
    }

    /// A part that the reader opens. Left out if `fill` puts nothing in it.
    pub(super) fn fold(&mut self, title: String, fill: impl FnOnce(&mut Self)) {
        let mut inner = Self::default();
        fill(&mut inner);
        if !inner.0.is_empty() {
            self.0.push(Block::Fold(title, inner));
        }
    }

    /// As Markdown if that is the format, else as plain text.
    pub fn show(&self, format: Format) -> Vec<u8> {
        if format == Format::Markdown {
            self.markdown()
        } else {
            self.text()
        }
        .into()
    }

    /// A whole HTML page, which may run no script and load nothing.
    pub(super) fn page(&self, title: &str) -> String {
        format!(
            "<!DOCTYPE html>\n<html lang=\"en\">\n<meta charset=\"utf-8\">\n\
             <meta name=\"viewport\" content=\"width=device-width, initial-scale=1\">\n\
             <meta http-equiv=\"Content-Security-Policy\" content=\"default-src 'none'; style-src 'unsafe-inline'\">\n\
             <title>{0}</title>\n<style>\n{1}</style>\n<h1>{0}</h1>\n{2}</html>\n",
            markup(title),
            include_str!("report.css"),
            self.html()
        )
    }

    fn html(&self) -> String {
        let block = |block: &Block| match block {
            Block::Heading(text) => format!("<h2>{}</h2>\n", markup(text)),
            Block::Paragraph(text) => format!("<p>{}</p>\n", markup(text)),
            Block::List(items) => format!(
                "<ul>\n{}</ul>\n",
                items
                    .iter()
                    .map(|item| format!("<li>{}</li>\n", markup(item)))
                    .collect::<String>()
            ),
            Block::Table(table) => table.html(),
            Block::Chart(chart) => format!("<figure>{}</figure>\n", chart.svg()),
            Block::Fold(title, inner) => {
                format!(
                    "<details><summary>{}</summary>\n{}</details>\n",
                    markup(title),
                    inner.html()
                )
            }
        };
        self.0.iter().map(block).collect()
    }

    fn text(&self) -> String {
        let block = |block: &Block| match block {
            Block::Chart(_) | Block::Fold(..) => String::new(),
            Block::Heading(text) | Block::Paragraph(text) => printable(text) + "\n",
            Block::List(items) => items
                .iter()
                .map(|item| format!("  {}\n", printable(item)))
                .collect(),
            Block::Table(table) => {
                let lines = table.aligned([&table.groups, &table.header], printable);
                lines
                    .iter()
                    .map(|line| format!("  {}", line.join("  ")).trim_end().to_owned() + "\n")
                    .collect()
            }
        };
        self.0.iter().map(block).collect::<Vec<String>>().join("\n")
    }

    fn markdown(&self) -> String {
        let block = |block: &Block| match block {
            Block::Chart(_) | Block::Fold(..) => String::new(),
            Block::Heading(text) => format!("### {}\n", markdown(text)),
            Block::Paragraph(text) => markdown(text) + "\n",
            Block::List(items) => items
                .iter()
                .map(|item| format!("- {}\n", markdown(item)))
                .collect(),
            Block::Table(table) => {
                let mut lines = table.aligned([&table.flat_header()], markdown);
                let rule = |(column, cell): (usize, &String)| {
                    "-".repeat(width(cell).max(2) - 1)
                        + if column < table.words { "-" } else { ":" }
                };
                lines.insert(1, lines[0].iter().enumerate().map(rule).collect());
                lines
                    .iter()
                    .map(|line| format!("| {} |\n", line.join(" | ")))
                    .collect()
            }
        };
        self.0.iter().map(block).collect::<Vec<String>>().join("\n")
    }
}

impl Table {
    pub fn new(header: &[&str], words: usize) -> Self {
        Self {
            header: header.iter().map(|&name| name.into()).collect(),
            words,
            ..Self::default()
        }
    }

    fn html(&self) -> String {
        let row = |tag: &str, cells: &[String]| {
            let cell = |(column, text): (usize, &String)| {
                let class = if column < self.words {
                    ""
                } else {
                    " class=\"figure\""
                };
                format!("<{tag}{class}>{}</{tag}>", markup(text))
            };
            format!(
                "<tr>{}</tr>\n",
                cells.iter().enumerate().map(cell).collect::<String>()
            )
        };
        let body: String = self.rows.iter().map(|cells| row("td", cells)).collect();
        format!(
            "<div class=\"scroll\"><table>\n<thead>{}</thead>\n<tbody>\n{body}</tbody></table></div>\n",
            row("th", &self.flat_header())
        )
    }

    /// The header in one row, each name after its group's.
    fn flat_header(&self) -> Vec<String> {
        let group = |column| self.groups.get(column).map_or("", String::as_str);
        self.header
            .iter()
            .enumerate()
            .map(|(column, name)| format!("{} {name}", group(column)).trim().into())
            .collect()
    }

    /// The header rows and the body, escaped and padded to common widths.
    fn aligned<const N: usize>(
        &self,
        headers: [&Vec<String>; N],
        escape: fn(&str) -> String,
    ) -> Vec<Vec<String>> {
        let all = headers
            .into_iter()
            .filter(|row| !row.is_empty())
            .chain(&self.rows);
        let mut lines: Vec<Vec<String>> = all
            .map(|row| row.iter().map(|cell| escape(cell)).collect())
            .collect();
        for column in 0..self.header.len() {
            let widest = lines
                .iter()
                .map(|line| width(&line[column]))
                .max()
                .unwrap_or(0);
            for cell in lines.iter_mut().map(|line| &mut line[column]) {
                let padding = " ".repeat(widest - width(cell));
                *cell = if column < self.words {
                    format!("{cell}{padding}")
                } else {
                    format!("{padding}{cell}")
                };
            }
        }
        lines
    }
}

fn width(text: &str) -> usize {
    text.chars().count()
}

/// Escapes text for HTML and SVG.
pub(super) fn markup(text: &str) -> String {
    printable(text)
        .replace('&', "&amp;")
        .replace('<', "&lt;")
        .replace('>', "&gt;")
        .replace('"', "&quot;")
}

/// Escapes what Markdown would act on. An underscore inside a word is harmless, and stays
/// readable where the text is pasted into a commit message.
fn markdown(text: &str) -> String {
    let chars: Vec<char> = printable(text).trim().chars().collect();
    let mut escaped = String::new();
    let number = chars.iter().take_while(|c| c.is_ascii_digit()).count();
    for (at, &c) in chars.iter().enumerate() {
        let word = |at: usize| chars.get(at).is_some_and(|c| c.is_alphanumeric());
        let special = match c {
            '\\' | '`' | '*' | '[' | ']' | '<' | '>' | '|' | '&' | '~' | '#' | '$' | '@' => true,
            '_' => !(at > 0 && word(at - 1) && word(at + 1)),
            '-' | '+' | '=' => at == 0 && chars.len() > 1 && !word(1),
            '.' | ')' => at > 0 && at == number && !word(at + 1),
            _ => false,
        };
        escaped.extend(special.then_some('\\').into_iter().chain([c]));
    }
    escaped
}

#[test]
fn users_text_stays_text() {
    let mut document = Document::default();
    document.table(Table {
        rows: vec![vec!["a|<b>\n[x](y) _z_ io_uring".into()]],
        ..Table::new(&["label"], 1)
    });
    document.paragraph("- \u{1b}[2J");
    assert!(
        document
            .markdown()
            .contains(r"| a\|\<b\> \[x\](y) \_z\_ io_uring |")
    );
    assert!(document.markdown().contains("\n\\- "));
    assert!(document.html().contains("a|&lt;b&gt;"));
    assert!(!document.text().contains('\u{1b}'));
}
