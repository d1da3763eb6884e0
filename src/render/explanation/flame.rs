//! An explanation's flame graph.

use super::{Explanation, data};
use crate::render::flame;

impl Explanation<'_> {
    /// The flame graph of the first cell, as HTML.
    pub fn flame_graph(&self) -> Option<String> {
        let (cell, lines, key) = match &self.shifts[..] {
            [] => (
                self.cells()[0].cell,
                data::stacks(self.cells()[0]),
                "Width is cost. Point at a function for its cost and its share of the call.",
            ),
            shifts => (
                shifts[0].cell,
                data::stacks_of_both(&shifts[0]),
                "Width is the cost after. Red functions grew, and blue ones shrank. Point at one for its cost, then its share and its own change, both in percent of the whole call.",
            ),
        };
        let notes = self
            .sources()
            .into_iter()
            .chain([format!("{key} Each function stands on its caller.")]);
        flame::figure(
            &format!("{cell}: call stacks"),
            &lines,
            self.scale().clock.unit(),
            notes,
        )
    }
}
