//! Who unmapped the memory of a live region, and whether the region's library can have noticed.

use super::sites::{GLUE, Library, Site};
use crate::trace::Frame;

/// Prefixes of the C library's own functions, without leading underscores. A static program has them in its own file.
const ALLOCATOR: &[&str] = &[
    "munmap", "mmap", "mremap", "madvise", "brk", "sbrk", "int_", "systrim", "libc_", "glibc_",
];

pub struct Unmapping {
    /// As in `release_buffer > free (app), on thread 4242`.
    who: String,
    /// The libraries whose memory hooks the unmapping passed through.
    hooks: Vec<&'static str>,
}

impl Unmapping {
    /// `stack` has its outermost frame first, and may be empty.
    pub fn of(stack: &[Frame], thread: u32) -> Self {
        let is_allocator = |it: &Frame| {
            let name = it.function.trim_start_matches('_');
            ["free", "realloc"].contains(&name)
                || ALLOCATOR.iter().any(|start| name.starts_with(start))
        };
        let is_users =
            |it: &Frame| !it.is_of(GLUE) && Library::of(it).is_none() && !is_allocator(it);
        let user = stack.iter().rposition(is_users);
        let names = stack[user.unwrap_or(0)..]
            .iter()
            .take(2)
            .map(|it| &*it.function);
        let place = stack.get(user.unwrap_or(0)).map(|it| {
            format!(
                "{} ({}), on ",
                names.collect::<Vec<_>>().join(" > "),
                it.library
            )
        });
        Self {
            who: format!("{}thread {thread}", place.unwrap_or_default()),
            hooks: stack
                .iter()
                .filter_map(Library::of)
                .map(|it| it.name)
                .collect(),
        }
    }

    /// Whether the library of `site` saw this unmapping. Open MPI also tells UCX what its own hooks see.
    pub fn is_seen_by(&self, site: &Site) -> bool {
        site.has_a_cache()
            && self
                .hooks
                .iter()
                .any(|&it| it == site.library || (it, &*site.library) == ("MPI", "UCX"))
    }

    /// The note for the call that made the region.
    pub fn note(&self, site: &Site) -> String {
        let fix = match (&*site.library, self.hooks.contains(&"UCX")) {
            ("libfabric", true) => "UCX and libfabric both hook the memory calls, and only UCX saw this one. Set FI_MR_CACHE_MONITOR=userfaultfd".into(),
            ("libfabric", false) => "If libfabric's cache missed that, set FI_MR_CACHE_MONITOR=userfaultfd".into(),
            (library, _) if site.has_a_cache() => format!("Check that the memory hooks of {library}'s cache work with this allocator"),
            _ => "Deregister each region before its memory is freed".into(),
        };
        format!(
            "the region was still registered when its memory was unmapped or given back to the kernel by {}. \
             The device keeps the old pages, so a later transfer through this region silently uses stale data. {fix}",
            self.who
        )
    }
}
