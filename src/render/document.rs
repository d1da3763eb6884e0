//! Headings, sentences and tables, written once and shown as text, Markdown or HTML.
//! All text is escaped here, so the code that builds a document never has to.

use super::chart::Chart;
use super::escape::{markdown, markup};
use super::shell::shell_lines;
use super::table::Table;
use super::{Format, mail};
use crate::sys::console::{self, printable, wrap};
use itertools::Itertools;

enum Block {
    Heading(String),
    Paragraph(String),
    List(Vec<String>),
    Table(Table),
    Code(Vec<String>),
    /// A shell command, which stays valid when it is wrapped.
    Command(String),
    /// HTML that its maker has escaped. The other formats leave it out.
    Picture(String),
    /// A part with a CSS class. Only HTML has it.
    Section(&'static str, Document),
    /// A part under a title, which starts closed in HTML and Markdown.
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

    /// Lines that are shown as they are.
    pub fn code(&mut self, lines: Vec<String>) {
        self.0.push(Block::Code(lines));
    }

    pub fn chart(&mut self, chart: Chart) {
        self.picture(chart.html());
    }

    pub fn picture(&mut self, html: String) {
        self.0.push(Block::Picture(html));
    }

    pub fn command(&mut self, line: String) {
        self.0.push(Block::Command(line));
    }

    pub(super) fn section(&mut self, class: &'static str, fill: impl FnOnce(&mut Self)) {
        let mut inner = Self::default();
        fill(&mut inner);
        self.0.push(Block::Section(class, inner));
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
    pub fn page(&self, title: &str) -> String {
        format!(
            "<!DOCTYPE html>\n<html lang=\"en\">\n<meta charset=\"utf-8\">\n\
             <meta name=\"viewport\" content=\"width=device-width, initial-scale=1\">\n\
             <meta http-equiv=\"Content-Security-Policy\" content=\"default-src 'none'; style-src 'unsafe-inline'\">\n\
             <title>{0}</title>\n<style>\n{1}</style>\n<h1>{0}</h1>\n{2}</html>\n",
            markup(title),
            include_str!("page.css"),
            self.html()
        )
    }

    fn html(&self) -> String {
        self.0.iter().map(Block::html).collect()
    }

    pub fn text(&self) -> String {
        self.text_within(console::width())
    }

    fn text_within(&self, width: usize) -> String {
        let mut text = String::new();
        for (index, block) in self.0.iter().enumerate() {
            if index > 0 && !self.0[index - 1].introduces(block) {
                text.push('\n');
            }
            text += &block.text(width);
        }
        text
    }

    /// For the body of a commit message.
    pub(super) fn mail(&self) -> Vec<u8> {
        mail::plain(&self.text_within(mail::WIDTH)).into()
    }

    fn markdown(&self) -> String {
        self.0.iter().map(Block::markdown).join("\n")
    }
}

impl Block {
    fn html(&self) -> String {
        match self {
            Self::Heading(text) => format!("<h2>{}</h2>\n", markup(text)),
            Self::Paragraph(text) => format!("<p>{}</p>\n", markup(text)),
            Self::List(items) => {
                let items = items
                    .iter()
                    .map(|item| format!("<li>{}</li>\n", markup(item)));
                format!("<ul>\n{}</ul>\n", items.collect::<String>())
            }
            Self::Table(table) => table.html(),
            Self::Code(lines) => format!(
                "<pre class=\"scroll\">{}</pre>\n",
                lines.iter().map(|line| markup(line)).join("\n")
            ),
            Self::Command(line) => format!("<pre class=\"scroll\">{}</pre>\n", markup(line)),
            Self::Picture(html) => html.clone(),
            Self::Section(class, inner) => {
                format!("<section class=\"{class}\">\n{}</section>\n", inner.html())
            }
            Self::Fold(title, inner) => format!(
                "<details><summary>{}</summary>\n{}</details>\n",
                markup(title),
                inner.html()
            ),
        }
    }

    /// Whether `next` follows this block without an empty line.
    fn introduces(&self, next: &Self) -> bool {
        match (self, next) {
            (Self::Heading(_), Self::List(_) | Self::Table(_))
            | (Self::Paragraph(_), Self::Table(_)) => true,
            (Self::Command(_), Self::Command(_)) => true,
            (Self::Paragraph(text), Self::List(_) | Self::Command(_)) => text.ends_with(':'),
            _ => false,
        }
    }

    fn text(&self, width: usize) -> String {
        match self {
            Self::Heading(text) | Self::Paragraph(text) => wrap(&printable(text), width, "", ""),
            Self::List(items) => items
                .iter()
                .map(|item| wrap(&printable(item), width, "  ", "    "))
                .collect(),
            Self::Table(table) => table.text(width),
            Self::Code(lines) => indented(lines),
            Self::Command(line) => shell_lines(&printable(line), width),
            Self::Fold(_, inner) => inner.text_within(width),
            Self::Picture(_) | Self::Section(..) => String::new(),
        }
    }

    fn markdown(&self) -> String {
        match self {
            Self::Heading(text) => format!("### {}\n", markdown(text)),
            Self::Paragraph(text) => markdown(text) + "\n",
            Self::List(items) => items
                .iter()
                .map(|item| format!("- {}\n", markdown(item)))
                .collect(),
            Self::Table(table) => table.markdown(),
            Self::Code(lines) => indented(lines),
            Self::Command(line) => indented(std::slice::from_ref(line)),
            Self::Fold(title, inner) => format!(
                "<details><summary>{}</summary>\n\n{}\n</details>\n",
                markup(title),
                inner.markdown()
            ),
            Self::Picture(_) | Self::Section(..) => String::new(),
        }
    }
}

/// Indented lines. In Markdown they form a code block that, unlike a fenced one, no text can end.
fn indented(lines: &[String]) -> String {
    lines
        .iter()
        .map(|line| format!("    {}\n", printable(line)))
        .collect()
}

#[test]
fn users_text_stays_text() {
    let mut document = Document::default();
    let label = "a|<b>\n[x](y) _z_ io_uring".into();
    document.table(Table::new(&["label"], 1, [vec![label]]));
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
