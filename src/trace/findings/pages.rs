//! What the regions that were inspected are made of.

use super::Site;
use crate::memory::PageSizes;
use crate::trace::Trace;
use itertools::Itertools;
use serde::Serialize;
use std::cmp::Reverse;

/// The largest region of a site that was inspected.
#[derive(Serialize)]
pub struct Pages {
    pub site: Site,
    pub size_bytes: u64,
    #[serde(flatten)]
    pub sizes: PageSizes,
    pub base_page_bytes: u64,
    /// The one NUMA node on which the call faulted in shared memory.
    pub node: Option<usize>,
}

impl Pages {
    /// The largest first.
    pub fn all(traces: &[Trace], sites: &[Vec<Site>]) -> Vec<Self> {
        let all = traces.iter().zip(sites).flat_map(|(trace, sites)| {
            let inspected = trace
                .calls
                .iter()
                .filter(|it| trace.origin(it).seen.page_size.is_some());
            inspected.map(move |call| (trace, call, &sites[call.origin as usize]))
        });
        let largest = all
            .sorted_by_key(|it| Reverse(it.1.size))
            .unique_by(|it| it.2);
        let found = largest.map(|(trace, call, site)| Self {
            site: site.clone(),
            size_bytes: call.size,
            sizes: trace.origin(call).seen.pages.clone(),
            base_page_bytes: trace.facts.page_size,
            node: trace.origin(call).seen.node,
        });
        found.collect()
    }
}
