//! Fixed userspace loops, timed between cases. No kernel or NIC can change their cost, so a change
//! in it shows how far the host itself has moved.

use crate::memory::{self, Mapping, bytes};
use crate::model::units::MIB;
use crate::model::{Mode, Result};
use crate::sys::stopwatch::time;
use std::hint::black_box;

pub struct ControlLoops(Mapping);

impl ControlLoops {
    pub fn new() -> Result<Self> {
        Mapping::touched(memory::source_of(&Mode::REFERENCE)?, 16 * MIB).map(Self)
    }

    /// Each loop's name and time.
    pub fn measure(&mut self) -> Vec<(String, u64)> {
        let pages = self.0.bytes_mut(self.0.extent());
        let ((), cpu) = time(mix);
        let ((), memory) = time(|| bytes::touch(pages));
        vec![("cpu".into(), cpu), ("memory".into(), memory)]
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
