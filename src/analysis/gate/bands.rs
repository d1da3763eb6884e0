//! Bands: ranges of sizes whose cost has the same main cause, so that they change together.

use crate::model::units::{KIB, MIB};

/// The largest size of each band except the last. Up to one page, the cost is that of the call itself. The second band lies
/// within one huge page. In the third, the kernel's page structures still fit in the CPU's caches.
const ENDS: [u64; 3] = [4 * KIB, MIB, 32 * MIB];

/// The band's number. The smallest sizes are in band 0.
pub fn band_of(size: u64) -> usize {
    ENDS.partition_point(|&end| end < size)
}

#[test]
fn a_band_includes_its_end() {
    assert_eq!([1, 4096, 4097, MIB, 1 << 40].map(band_of), [0, 0, 1, 1, 3]);
}
