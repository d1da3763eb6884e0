//! Counts the page faults inside timed calls, to show whether a call paid for memory that was not resident.

use super::Listing;
use crate::model::{Op, Result};
use crate::sys::stopwatch::{Findings, Probe};
use indexmap::IndexMap;
use nix::sys::resource::{UsageWho, getrusage};
use std::cell::{Cell, RefCell};
use std::ops::Range;

pub const LISTING: Listing = Listing {
    name: "faults",
    start: || Ok(Box::new(Faults::default())),
};

#[derive(Default)]
struct Faults {
    at_start: Cell<i64>,
    /// For each op, the fewest faults of any call. The first call may also fault in code and stack.
    fewest: RefCell<IndexMap<Op, i64>>,
}

fn faults_so_far() -> i64 {
    getrusage(UsageWho::RUSAGE_THREAD).map_or(0, |usage| {
        usage.minor_page_faults() + usage.major_page_faults()
    })
}

impl Probe for Faults {
    fn before(&self, _: &Op) {
        self.at_start.set(faults_so_far());
    }

    fn after(&self, op: &Op, _: Range<u64>) {
        let faults = faults_so_far() - self.at_start.get();
        let mut all = self.fewest.borrow_mut();
        let fewest = all.entry(op.clone()).or_insert(faults);
        *fewest = faults.min(*fewest);
    }

    fn take_findings(&self) -> Result<Findings> {
        let found = self.fewest.take().into_iter();
        let remarks = found.map(|(op, faults)| format!("page faults per {op}: {faults}"));
        Ok(Findings {
            remarks: remarks.collect(),
            ..Findings::default()
        })
    }
}
