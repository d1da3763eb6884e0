//! The sleeps that a stopwatch has left out of its calls' times, until those times are added to a measurement.

use super::cell::Op;
use std::sync::{Arc, Mutex, PoisonError};

/// All clones share one list.
#[derive(Clone, Debug, Default)]
pub struct Sleeps(Arc<Mutex<Vec<(Op, u64)>>>);

impl Sleeps {
    pub fn add(&self, op: &Op, ns: u64) {
        if ns > 0 {
            let mut all = self.0.lock().unwrap_or_else(PoisonError::into_inner);
            all.push((op.clone(), ns));
        }
    }

    pub fn take(&self) -> Vec<(Op, u64)> {
        std::mem::take(&mut self.0.lock().unwrap_or_else(PoisonError::into_inner))
    }

    /// Empties the list, and returns the sleep that belongs to each of `times`.
    pub fn take_for(&self, times: &[(Op, u64)]) -> impl Iterator<Item = u64> {
        let has = move |op: &Op| times.iter().any(|(own, _)| own == op);
        let all = self.take();
        times.iter().map(move |(op, _)| {
            let own = all.iter().filter(|(slept, _)| {
                let row = if has(slept) { slept } else { slept.row() };
                row == op || (*op == Op::TOTAL && has(row))
            });
            own.map(|(_, ns)| ns).sum()
        })
    }
}

#[test]
fn a_sleep_goes_where_its_calls_time_went() {
    let shares = |ops: &[Op]| {
        let sleeps = Sleeps::default();
        for (op, ns) in [
            (Op::REG, 1),
            (Op::PREFETCH, 20),
            (Op::REG, 300),
            (Op::CLOSE, 4000),
        ] {
            sleeps.add(&op, ns);
        }
        let times: Vec<_> = ops.iter().map(|op| (op.clone(), 0)).collect();
        sleeps.take_for(&times).collect::<Vec<_>>()
    };
    assert_eq!(shares(&[Op::REG, Op::DEREG]), [321, 0]);
    assert_eq!(shares(&[Op::REG, Op::PREFETCH, Op::TOTAL]), [301, 20, 321]);
}
