//! A delimited table whose header may be anywhere near the top, and spelled loosely.

use crate::model::{Error, Result, printable};
use crate::store::table;
use csv::StringRecord;
use std::path::Path;

/// The header must be within this many lines of the top.
const PREAMBLE: usize = 100;

pub struct Grid<'a, 'text> {
    path: &'a Path,
    /// The file's text, from the header on.
    text: &'text str,
    /// The number of the first line of `text`.
    first_line: u64,
    pub delimiter: u8,
    names: Vec<String>,
}

/// Reduces a column's name so that `Mean (ns)`, `mean_ns` and `MeanNs` are equal.
fn normal(name: &str) -> String {
    name.chars()
        .filter(|c| c.is_alphanumeric())
        .flat_map(char::to_lowercase)
        .collect()
}

fn reader(text: &str, delimiter: u8) -> csv::Reader<&[u8]> {
    csv::ReaderBuilder::new()
        .has_headers(false)
        .flexible(true)
        .delimiter(delimiter)
        .from_reader(text.as_bytes())
}

impl<'a, 'text> Grid<'a, 'text> {
    /// Finds the header. It is the first line, with any delimiter, that has more than half of the `known` columns.
    /// Failing that, it is the line with the most of them.
    pub fn find(path: &'a Path, text: &'text str, known: &[impl AsRef<str>]) -> Result<Self> {
        let known: Vec<_> = known.iter().map(|name| normal(name.as_ref())).collect();
        let mut best = (
            0,
            Self {
                path,
                text,
                first_line: 1,
                delimiter: b',',
                names: Vec::new(),
            },
        );
        let mut start = 0;
        for (line, first_line) in text.split_inclusive('\n').take(PREAMBLE).zip(1..) {
            for delimiter in b",;\t|"
                .iter()
                .copied()
                .filter(|&delimiter| line.contains(char::from(delimiter)) || delimiter == b',')
            {
                let record = reader(line, delimiter)
                    .records()
                    .next()
                    .and_then(Result::ok)
                    .unwrap_or_default();
                let names: Vec<_> = record.iter().map(normal).collect();
                let score = known.iter().filter(|name| names.contains(name)).count();
                if score > best.0 {
                    best = (
                        score,
                        Self {
                            path,
                            text: &text[start..],
                            first_line,
                            delimiter,
                            names,
                        },
                    );
                }
            }
            if 2 * best.0 > known.len() {
                break;
            }
            start += line.len();
        }
        let grid = best.1;
        match known
            .iter()
            .find(|&name| grid.names.iter().filter(|&other| other == name).count() > 1)
        {
            Some(twice) => Err(at(
                path,
                grid.first_line,
                format!("two columns are named {twice}"),
            )
            .hint("remove or rename one")),
            None => Ok(grid),
        }
    }

    /// A grid with the same columns, for a later piece of the file.
    pub fn continued<'more>(&self, text: &'more str, first_line: u64) -> Grid<'a, 'more> {
        Grid {
            path: self.path,
            text,
            first_line,
            delimiter: self.delimiter,
            names: self.names.clone(),
        }
    }

    pub fn column(&self, name: &str) -> Option<usize> {
        let name = normal(name);
        self.names.iter().position(|known| *known == name)
    }

    pub fn require<const N: usize>(&self, names: [&str; N]) -> Result<[usize; N]> {
        let missing: Vec<_> = names
            .into_iter()
            .filter(|name| self.column(name).is_none())
            .collect();
        if missing.is_empty() {
            Ok(names.map(|name| self.column(name).unwrap_or(0)))
        } else {
            Err(self.lacks(&missing))
        }
    }

    pub fn lacks(&self, columns: &[&str]) -> Error {
        let cause = if self.text.trim().is_empty() {
            "the file is empty, so it"
        } else {
            "the header"
        };
        at(
            self.path,
            self.first_line,
            format!("{cause} lacks these columns: {}", columns.join(", ")),
        )
    }

    /// Visits each line of data. Empty rows, comments and repeated headers are skipped.
    pub fn each(&self, mut visit: impl FnMut(&Line) -> Result<()>) -> Result<()> {
        let mut reader = reader(self.text, self.delimiter);
        let mut line = Line {
            path: self.path,
            number: self.first_line,
            record: StringRecord::new(),
        };
        loop {
            // The reader's position is before any empty lines, which it skips.
            let position = reader.position();
            let rest = &self.text.as_bytes()[position.byte() as usize..];
            let empty_lines = rest.iter().take_while(|&&byte| byte == b'\n').count();
            let start = position.byte() as usize + empty_lines;
            line.number = self.first_line + position.line() - 1 + empty_lines as u64;
            if !reader
                .read_record(&mut line.record)
                .map_err(|error| line.error(error))?
            {
                return Ok(());
            }
            // Stored text ends up in warnings, where a new line could be a command to a CI service.
            if line.record.as_slice().contains(char::is_control) {
                line.record = line.record.iter().map(printable).collect();
            }
            let mut filled = line
                .record
                .iter()
                .map(str::trim)
                .enumerate()
                .filter(|(_, field)| !field.is_empty());
            let is_name = |(column, field): (usize, &str)| {
                !field.starts_with(|c: char| c.is_ascii_digit())
                    && self.names.get(column) == Some(&normal(field))
            };
            if line.is_comment() || filled.clone().all(is_name) {
                continue;
            }
            let (fields, columns) = (line.record.len(), self.names.len());
            if fields > columns && filled.any(|(column, _)| column >= columns) {
                return Err(line
                    .error(format!("{fields} fields, but the header has {columns}"))
                    .hint("put quotes around text and numbers that contain the separator"));
            }
            let at_end = reader.position().byte() as usize == self.text.len();
            let open_quote = at_end && self.text[start..].matches('"').count() % 2 == 1;
            if open_quote
                || (at_end && (2..columns).contains(&fields) && !self.text.ends_with('\n'))
            {
                return Err(line
                    .error("the file ends in the middle of this row")
                    .hint("it was cut short, or a quote is not closed"));
            }
            visit(&line)?;
        }
    }
}

pub struct Line<'a> {
    path: &'a Path,
    pub number: u64,
    record: StringRecord,
}

impl Line<'_> {
    /// A field's text, trimmed, and without the apostrophe that guards a formula. It is empty for a missing column.
    pub fn text(&self, column: Option<usize>) -> &str {
        let field = column
            .and_then(|column| self.record.get(column))
            .unwrap_or_default()
            .trim();
        match field.as_bytes() {
            [b'\'', ..] if table::is_guarded(field) => &field[1..],
            _ => field,
        }
    }

    /// Whether the line starts with `#`, and is not a spreadsheet's error such as `#DIV/0!`, `#N/A` or `####`.
    fn is_comment(&self) -> bool {
        let Some(rest) = self.record[0].strip_prefix('#') else {
            return false;
        };
        let is_error = rest.starts_with(|c: char| !c.is_ascii_digit())
            && !rest.contains(|c: char| c.is_lowercase() || c.is_whitespace());
        !is_error
            || self
                .record
                .iter()
                .skip(1)
                .all(|field| !field.contains(char::is_numeric))
    }

    /// Whether the line holds no measurement: it is a row of units, a rule, a remark or a spreadsheet's total.
    pub fn is_decoration(&self) -> bool {
        let first = self
            .record
            .iter()
            .map(normal)
            .find(|field| !field.is_empty())
            .unwrap_or_default();
        !self.record.as_slice().contains(char::is_numeric)
            || ["total", "sum", "grandtotal"].contains(&first.as_str())
    }

    pub fn error(&self, cause: impl std::fmt::Display) -> Error {
        at(self.path, self.number, cause)
    }
}

/// An error that names its file and line.
pub fn at(path: &Path, line: u64, cause: impl std::fmt::Display) -> Error {
    Error::new(format!("{}, line {line}: {cause}", path.display()))
}
