//! Reading the lines of a run's other files, which can be far longer than its summary.

use super::grid::{Grid, Line};
use super::rows::Columns;
use super::text;
use crate::model::{Error, Result};
use std::path::Path;

/// How a run writes a file.
#[derive(Clone, Copy, PartialEq)]
pub enum Written {
    Whole,
    /// A process that is killed can leave half of the last line, which is then ignored.
    LineByLine,
}

/// Visits the lines of a file that has the `required` columns. A file that is not there has no lines.
pub fn each_line(
    path: &Path,
    written: Written,
    required: &[String],
    optional: &[String],
    mut visit: impl FnMut(&Columns, &Line) -> Result<()>,
) -> Result<()> {
    if !path.exists() {
        return Ok(());
    }
    let (mut header, mut lines_before) = (None, 0);
    text::each_piece(path, |mut piece| {
        if written == Written::LineByLine {
            piece = piece.rfind('\n').map_or(piece, |end| &piece[..=end]);
        }
        let grid = match &header {
            None => Grid::find(path, piece, required)?,
            Some(header) => Grid::continued(header, piece, lines_before + 1),
        };
        required
            .iter()
            .try_for_each(|name| grid.require([name]).map(drop))?;
        let columns = Columns::new(&grid, &[required, optional].concat());
        grid.each(|line| visit(&columns, line))?;
        header = Some(grid.continued("", 0));
        lines_before += piece.matches('\n').count() as u64;
        Ok(())
    })?;
    if header.is_none() && written == Written::Whole {
        return Err(Error::new(format!("{} is empty", path.display()))
            .hint("it was cut short: copy it again"));
    }
    Ok(())
}
