//! Data that shows whether a transfer worked: it depends on the position, and every byte of it
//! differs from one seed to the next.

const STEP: u64 = 0x9e37_79b9_7f4a_7c15;

fn words(seed: u64) -> impl Iterator<Item = [u8; 8]> {
    let mask = (seed % 255 + 1) * 0x0101_0101_0101_0101;
    (0u64..).map(move |index| (index.wrapping_mul(STEP) ^ mask).to_le_bytes())
}

pub fn fill(bytes: &mut [u8], seed: u64) {
    let (whole, rest) = bytes.as_chunks_mut::<8>();
    let mut words = words(seed);
    whole
        .iter_mut()
        .zip(&mut words)
        .for_each(|(slot, word)| *slot = word);
    rest.iter_mut()
        .zip(words.flatten())
        .for_each(|(slot, byte)| *slot = byte);
}

/// The offset of the first byte that [`fill`] would not have written.
pub fn first_mismatch(bytes: &[u8], seed: u64) -> Option<usize> {
    let good = bytes
        .as_chunks::<8>()
        .0
        .iter()
        .zip(words(seed))
        .take_while(|(found, word)| *found == word)
        .count();
    let rest = bytes[good * 8..]
        .iter()
        .zip(words(seed).skip(good).flatten())
        .position(|(&found, byte)| found != byte);
    rest.map(|offset| good * 8 + offset)
}

#[cfg(test)]
proptest::proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn any_wrong_byte_and_any_old_data_is_found(length in 1..200usize, at in 0..200usize, seed in 0..1000u64) {
        let mut bytes = vec![0; length];
        assert_eq!(first_mismatch(&bytes, seed), Some(0));
        fill(&mut bytes, seed);
        assert_eq!((first_mismatch(&bytes, seed), first_mismatch(&bytes, seed + 1)), (None, Some(0)));
        bytes[at % length] ^= 0x10;
        assert_eq!(first_mismatch(&bytes, seed), Some(at % length));
    }
}
