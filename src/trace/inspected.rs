//! What mrbench found when it looked at a call's process.

use crate::memory::PageSizes;
use crate::model::{Cause, Error};
use itertools::Itertools;
use procfs::process::{MMPermissions as Rights, MemoryMap};

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Inspected {
    /// The error's name and its diagnosis, what is wrong with the region, or what the thread of an unfinished call was doing.
    pub note: String,
    pub cause: Option<Cause>,
    /// The size of the pages that hold most of the range.
    pub page_size: Option<u64>,
    pub pages: PageSizes,
    /// The NUMA node that has all of the shared memory which the call faulted in, on a host with several.
    pub node: Option<usize>,
}

/// What can be wrong with a region that registered without an error.
#[derive(Clone, Copy)]
pub enum RegionFault {
    PartOfAPage,
    InTheHeap,
    ReadOnlyPages,
    MemoryGone,
}

impl RegionFault {
    /// For a region that is paged on demand and may be written. One that covers the whole address space is never at fault.
    pub fn of_writable_odp(areas: &[MemoryMap], address: u64, length: u64) -> Option<Self> {
        let end = address.checked_add(length).filter(|_| length < 1 << 56)?;
        let mut own = areas
            .iter()
            .filter(|it| it.address.0 < end && it.address.1 > address);
        own.any(|it| it.perms & (Rights::READ | Rights::WRITE) == Rights::READ)
            .then_some(Self::ReadOnlyPages)
    }
}

impl Inspected {
    /// The fields of a record's text, and the columns of calls.csv.
    pub const FIELDS: [&str; 7] = [
        "note",
        "page_size",
        "cause",
        "page_bytes",
        "page_sizes",
        "small_page_offset",
        "node",
    ];

    pub fn of_fields(fields: impl Iterator<Item = String>) -> Self {
        let mut fields = fields.chain(std::iter::repeat(String::new()));
        let [note, page_size, cause, smallest, bytes, offset, node] =
            Self::FIELDS.map(|_| fields.next().unwrap_or_default());
        let size = |text: &str| text.parse().ok().filter(|it: &u64| it.is_power_of_two());
        let bytes = bytes.split(' ').filter_map(|it| {
            let (page, bytes) = it.split_once('=')?;
            Some((size(page)?, bytes.parse().ok()?))
        });
        Self {
            note,
            cause: Cause::named(&cause),
            page_size: size(&page_size),
            pages: PageSizes {
                bytes: bytes.collect(),
                smallest: size(&smallest),
                offset_of_smallest: offset.parse().ok(),
            },
            node: node.parse().ok(),
        }
    }

    /// As in `4096=8192 2097152=4194304`: each page size, and the bytes that are in such pages.
    pub fn page_sizes(&self) -> String {
        self.pages
            .bytes
            .iter()
            .map(|(page, bytes)| format!("{page}={bytes}"))
            .join(" ")
    }

    pub fn to_text(&self) -> String {
        let numbers = [
            self.page_size,
            self.pages.smallest,
            self.pages.offset_of_smallest,
            self.node.map(|it| it as u64),
        ];
        let [page_size, smallest, offset, node] = numbers.map(|it| it.iter().join(""));
        let fields = [
            self.note.clone(),
            page_size,
            self.cause.iter().join(""),
            smallest,
            self.page_sizes(),
            offset,
            node,
        ];
        fields.join("\0").trim_end_matches('\0').into()
    }
}

impl From<Error> for Inspected {
    fn from(diagnosis: Error) -> Self {
        Self {
            note: diagnosis.one_line(),
            cause: diagnosis.cause.or(Some(Cause::Unknown)),
            ..Self::default()
        }
    }
}

impl From<RegionFault> for Inspected {
    fn from(fault: RegionFault) -> Self {
        let (cause, note) = match fault {
            RegionFault::PartOfAPage => (
                Cause::ForkPartOfAPage,
                "it covers part of a page under fork protection, and the process forked. The child lacks that \
                 whole page, and crashes if it uses anything else on it. Align and pad the buffer to whole pages, \
                 or turn fork protection off",
            ),
            RegionFault::InTheHeap => (
                Cause::ForkHeap,
                "at a fork, this region was alive and its pages in the heap were marked MADV_DONTFORK, so the child \
                 lacks them. If the buffer had been freed, malloc may have handed them out again, and the child crashes \
                 on them. Deregister before free()",
            ),
            RegionFault::ReadOnlyPages => (
                Cause::ReadOnly,
                "it asks for write access to read-only pages. With ODP the call succeeds, and the error comes at \
                 the transfer. Leave out the write flags, or make the memory writable",
            ),
            RegionFault::MemoryGone => (
                Cause::Unmapped,
                "the region outlives its memory, which was unmapped while it was still registered. Its pages stay \
                 pinned. Deregister each region before you free its buffer",
            ),
        };
        Error::new(note).because(cause).into()
    }
}

#[cfg(test)]
proptest::proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn any_fields_are_read_and_then_kept(fields in proptest::collection::vec("[0-9]{0,2}(=[0-9]{1,3} 4=1)?|memlock|x", 0..9)) {
        let seen = Inspected::of_fields(fields.into_iter());
        assert_eq!(Inspected::of_fields(seen.to_text().split('\0').map(String::from)), seen);
    }
}
