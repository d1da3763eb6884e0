//! Fixed userspace loops, timed between cases. No kernel or NIC can change their cost, so a change
//! in it shows how far the host itself has moved.

use crate::memory::{Mapping, Memory, bytes};
use crate::model::units::MIB;
use crate::model::{Result, Run};
use crate::sys::stopwatch::time;
use std::hint::black_box;
use std::sync::atomic::{AtomicU64, Ordering};

pub struct ControlLoops {
    pages: Mapping,
    counters: Vec<AtomicU64>,
}

impl ControlLoops {
    pub fn new() -> Result<Self> {
        Ok(Self {
            pages: Mapping::touched(Memory::reference(), 16 * MIB)?,
            counters: (0..8192).map(|_| AtomicU64::new(1)).collect(),
        })
    }

    /// Each loop's name and time.
    pub fn before_case(&mut self) -> Vec<(String, u64)> {
        let pages = self.pages.bytes_mut(self.pages.extent());
        let ((), cpu) = time(mix);
        let ((), memory) = time(|| bytes::touch(pages));
        vec![(Run::CPU_LOOP.into(), cpu), ("memory".into(), memory)]
    }

    /// This one tells how fast the host was for the case, so it comes right after its last call.
    /// It counts references as pinning does, one to a cache line.
    pub fn after_case(&self) -> (String, u64) {
        let count = || {
            for counter in black_box(&self.counters).iter().step_by(8) {
                counter.fetch_add(1, Ordering::SeqCst);
            }
        };
        let mut times = [(); 15].map(|()| time(count).1);
        (Run::PACING_LOOP.into(), *times.select_nth_unstable(7).1)
    }
}

/// Independent multiplies and table updates. Keeping the core full makes the loop feel a busy
/// sibling thread, as kernel code does, and not only the clock frequency.
fn mix() {
    let mut chains = black_box([1u64, 2, 3, 4, 5, 6]);
    let mut table = [0u64; 1024];
    for _ in 0..20_000 {
        for chain in &mut chains {
            *chain = chain.wrapping_mul(0x5851_f42d_4c95_7f2d).wrapping_add(1);
            table[(*chain >> 54) as usize] ^= *chain;
        }
    }
    black_box(table);
}
