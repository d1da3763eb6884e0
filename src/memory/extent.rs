//! A range of addresses.

/// What a device registers. It is two numbers, and gives no access to the bytes: only a
/// [`Mapping`](super::Mapping) does, under the borrow checker's rules.
#[derive(Clone, Copy)]
pub struct Extent {
    pub address: u64,
    pub length: u64,
}

impl Extent {
    pub fn part(self, start: u64, length: u64) -> Self {
        assert!(start + length <= self.length, "extent out of range");
        Self {
            address: self.address + start,
            length,
        }
    }

    pub fn contains(self, other: Self) -> bool {
        let start = other.address.checked_sub(self.address);
        start
            .is_some_and(|start| other.length <= self.length && start <= self.length - other.length)
    }

    /// Consecutive parts of `length` bytes; the last may be shorter.
    pub fn pieces(self, length: u64) -> impl Iterator<Item = Self> {
        let starts = (0..self.length).step_by(length as usize);
        starts.map(move |start| self.part(start, length.min(self.length - start)))
    }
}
