//! Who holds pinned memory and regions now.

use crate::model::units::{KIB, rough_size};
use crate::sys::pages::page_size;
use crate::sys::process::Process;
use crate::sys::{files, regions};
use itertools::Itertools;
use serde::Serialize;
use std::cmp::Reverse;

/// A process that holds pinned memory or regions.
#[derive(Serialize)]
pub struct Holder {
    pub pid: u32,
    pub program: String,
    pub pinned_bytes: u64,
    pub resident_bytes: u64,
    /// Absent if the kernel's list cannot be read.
    pub regions: Option<usize>,
    #[serde(skip)]
    pub largest_region_bytes: u64,
    /// If true, its regions have outlived their mappings, or several regions cover the same pages.
    pub pins_more_than_it_maps: bool,
    /// GPU memory counts as pinned and not as resident, so it could also explain `pins_more_than_it_maps`. Only checked if
    /// that is true.
    pub uses_a_gpu: bool,
}

impl Holder {
    /// The largest first. With `only`, that process is listed even if it holds nothing.
    pub fn all(only: Option<u32>) -> Vec<Self> {
        let regions = regions::all().map(|all| {
            all.iter()
                .filter_map(|it| Some((it.pid?, it.bytes)))
                .into_group_map()
        });
        let pids = files::entries("/proc")
            .into_iter()
            .filter_map(|path| files::name(&path).parse().ok());
        let all = pids
            .filter(|&pid| only.is_none_or(|only| only == pid))
            .filter_map(|pid| {
                let status = Process::with_id(pid).status()?;
                let (pinned_bytes, resident_bytes) = (
                    status.vmpin? * KIB,
                    (status.vmrss? + status.hugetlbpages.unwrap_or(0)) * KIB,
                );
                let sizes = regions
                    .as_ref()
                    .map(|all| all.get(&pid).map_or(&[][..], Vec::as_slice));
                // A call that is under way already counts as pinned, and is not listed yet.
                let listed =
                    sizes.map(|all| all.iter().map(|it| it.next_multiple_of(page_size())).sum());
                let pins_more_than_it_maps =
                    listed.is_some_and(|it: u64| it.min(pinned_bytes) > resident_bytes);
                Some(Self {
                    pid,
                    program: status.name,
                    pinned_bytes,
                    resident_bytes,
                    regions: sizes.map(<[_]>::len),
                    largest_region_bytes: sizes
                        .and_then(|all| all.iter().copied().max())
                        .unwrap_or(0),
                    pins_more_than_it_maps,
                    uses_a_gpu: pinned_bytes > resident_bytes && Process::with_id(pid).uses_a_gpu(),
                })
            });
        let holding =
            all.filter(|it| only.is_some() || it.pinned_bytes > 0 || it.regions > Some(0));
        holding
            .sorted_by_key(|it| Reverse(it.pinned_bytes))
            .collect()
    }
}

impl std::fmt::Display for Holder {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        let Self { pid, program, .. } = self;
        write!(
            f,
            "{program} (pid {pid}): {} pinned, {} resident",
            rough_size(self.pinned_bytes),
            rough_size(self.resident_bytes)
        )?;
        self.regions
            .iter()
            .try_for_each(|regions| write!(f, ", regions: {regions}"))?;
        if self.uses_a_gpu {
            f.write_str(". It uses a GPU, and registered GPU memory counts as pinned too, so this may not all be the host's")?;
        } else if self.pins_more_than_it_maps {
            f.write_str(". It pins more than it maps, so it has unmapped memory that is still registered, or has registered some several times")?;
        }
        Ok(())
    }
}
