//! Data that shows whether a transfer worked: it depends on the position, and every byte of it
//! differs from one seed to the next.

use super::extent::Extent;
use std::marker::PhantomData;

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

/// Bytes that a device may be writing. No reference to them is ever made.
#[derive(Clone, Copy)]
pub struct Arriving<'a> {
    start: *const u8,
    length: usize,
    bytes: PhantomData<&'a [u8]>,
}

#[repr(C, packed)]
struct Unaligned(u64);

impl<'a> Arriving<'a> {
    pub fn of(bytes: &'a mut [u8]) -> Self {
        Self {
            start: bytes.as_mut_ptr(),
            length: bytes.len(),
            bytes: PhantomData,
        }
    }

    pub fn extent(self) -> Extent {
        Extent {
            address: self.start.expose_provenance() as u64,
            length: self.length as u64,
        }
    }

    /// The offset of the first byte that [`fill`] would not have written.
    pub fn first_mismatch(self, seed: u64) -> Option<usize> {
        let is_good = |&(index, word): &(usize, [u8; 8])| {
            // SAFETY: the word lies within the borrowed bytes, and any bits are a valid number.
            let Unaligned(found) =
                unsafe { self.start.cast::<Unaligned>().add(index).read_volatile() };
            found == u64::from_ne_bytes(word)
        };
        let good = (0..self.length / 8)
            .zip(words(seed))
            .take_while(is_good)
            .count();
        let mut rest = (good * 8..self.length).zip(words(seed).skip(good).flatten());
        // SAFETY: the offset lies within the borrowed bytes.
        let wrong =
            rest.find(|&(offset, byte)| unsafe { self.start.add(offset).read_volatile() } != byte);
        wrong.map(|(offset, _)| offset)
    }
}

#[cfg(test)]
proptest::proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn any_wrong_byte_and_any_old_data_is_found(length in 1..200usize, at in 0..200usize, seed in 0..1000u64) {
        let first_mismatch = |bytes: &[u8], seed| Arriving::of(&mut bytes.to_vec()).first_mismatch(seed);
        let mut bytes = vec![0; length];
        assert_eq!(first_mismatch(&bytes, seed), Some(0));
        fill(&mut bytes, seed);
        assert_eq!((first_mismatch(&bytes, seed), first_mismatch(&bytes, seed + 1)), (None, Some(0)));
        bytes[at % length] ^= 0x10;
        assert_eq!(first_mismatch(&bytes, seed), Some(at % length));
    }
}
