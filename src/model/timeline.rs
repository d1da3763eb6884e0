//! How a long run went, window by window.

use super::cell::{Cell, Op};
use super::mode::Mode;
use serde::{Deserialize, Serialize};

/// The fields are the columns of timeline.csv.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Window {
    pub mode: Mode,
    pub size_bytes: u64,
    pub round: u64,
    /// The time at the window's end.
    pub elapsed_ns: u64,
    /// The medians are absent in a round's first window, which is the state before any call.
    pub reg_median_ns: Option<f64>,
    pub dereg_median_ns: Option<f64>,
    pub pinned_bytes: u64,
    pub mappings: u64,
}

impl Window {
    pub const OPS: [Op; 2] = [Op::REG, Op::DEREG];

    /// Splits a timeline into pieces that each have one round of one case.
    pub fn rounds(timeline: &[Self]) -> impl Iterator<Item = &[Self]> {
        timeline.chunk_by(|_, next| next.reg_median_ns.is_some())
    }

    pub fn is_of(&self, cell: &Cell) -> bool {
        self.mode == cell.mode && self.size_bytes == cell.size
    }

    /// `op` is one of [`Self::OPS`].
    pub fn median(&self, op: &Op) -> Option<f64> {
        if *op == Op::REG {
            self.reg_median_ns
        } else {
            self.dereg_median_ns
        }
    }
}
