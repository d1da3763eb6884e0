//! timeline.csv: how a long run went, window by window.

use super::Cell;
use super::summary::Field;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Window {
    pub mode: String,
    pub size: u64,
    pub round: u64,
    /// At the window's end.
    pub elapsed_ns: u64,
    /// Of `reg` and `dereg`. Absent in the first row, which is the state before any call.
    pub medians: [Option<f64>; 2],
    pub pinned_bytes: u64,
    pub mappings: u64,
}

impl Window {
    pub const OPS: [&str; 2] = ["reg", "dereg"];
    pub const COLUMNS: [&str; 8] = [
        "mode",
        "size_bytes",
        "round",
        "elapsed_ns",
        "reg_median_ns",
        "dereg_median_ns",
        "pinned_bytes",
        "mappings",
    ];

    /// Splits a timeline into one case's round each.
    pub fn rounds(timeline: &[Self]) -> impl Iterator<Item = &[Self]> {
        timeline.chunk_by(|_, next| next.medians[0].is_some())
    }

    pub fn is_of(&self, cell: &Cell) -> bool {
        self.mode == cell.mode && self.size == cell.size
    }

    pub fn fields(&self) -> [Field<'_>; 8] {
        let [size, round, elapsed, pinned, mappings] = [
            self.size,
            self.round,
            self.elapsed_ns,
            self.pinned_bytes,
            self.mappings,
        ]
        .map(Field::Integer);
        [
            Field::Text(&self.mode),
            size,
            round,
            elapsed,
            Field::ns(self.medians[0]),
            Field::ns(self.medians[1]),
            pinned,
            mappings,
        ]
    }
}
