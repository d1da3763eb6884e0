//! Sizes that cost for the same reason, and so change together.

use crate::model::units::{KIB, MIB};

/// The largest size of each band but the last: one page, where the call itself is the cost; sizes
/// within a huge page; those whose page records fit in the caches; and the rest.
const ENDS: [u64; 3] = [4 * KIB, MIB, 32 * MIB];

/// From 0, for the smallest sizes.
pub fn band_of(size: u64) -> usize {
    ENDS.partition_point(|&end| end < size)
}

pub fn outgrows_the_caches(size: u64) -> bool {
    band_of(size) == ENDS.len()
}

#[test]
fn a_band_includes_its_end() {
    assert_eq!([1, 4096, 4097, MIB, 1 << 40].map(band_of), [0, 0, 1, 1, 3]);
}
