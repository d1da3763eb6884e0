//! The columns of profile.csv.

use super::table::{Nanoseconds, Rounded};
use crate::model::{Cell, Row};
use serde::Serialize;

#[derive(Default, Serialize)]
pub struct ProfileLine<'a> {
    #[serde(flatten)]
    cell: Cell,
    stack: &'a str,
    stage: &'a str,
    ns: Nanoseconds,
}

impl<'a> ProfileLine<'a> {
    pub fn all_of(row: &'a Row) -> impl Iterator<Item = Self> {
        row.profile.stacks().iter().map(|cost| Self {
            cell: row.cell.clone(),
            stack: &cost.stack,
            stage: &cost.stage,
            ns: Rounded(Some(cost.ns)),
        })
    }
}
