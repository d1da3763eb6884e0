//! Fixed userspace loops, timed between cases. No kernel or NIC can change their cost, so a change
//! in it shows how far the host itself has moved.

use super::timed::time;
use crate::error::Result;
use crate::memory::{Backing, Mapping};
use crate::units::MIB;
use std::hint::black_box;

pub struct Control(Mapping);

impl Control {
    pub fn new() -> Result<Self> {
        Mapping::touched(Backing::Base, 16 * MIB).map(Self)
    }

    pub fn measure(&self) -> Vec<(String, u64)> {
        vec![
            ("cpu".into(), time(mix).1),
            ("memory".into(), time(|| self.0.whole().touch()).1),
        ]
    }
}

/// Independent multiplies and table updates. Keeping the core full makes the loop feel a busy
/// sibling thread, as kernel code does, and not only the clock frequency.
fn mix() {
    let mut lanes = black_box([1u64, 2, 3, 4, 5, 6]);
    let mut table = [0u64; 1024];
    for _ in 0..20_000 {
        for lane in &mut lanes {
            *lane = lane.wrapping_mul(0x5851_f42d_4c95_7f2d).wrapping_add(1);
            table[(*lane >> 54) as usize] ^= *lane;
        }
    }
    black_box(table);
}
