//! The host's page migrations and OOM kills during a trace, which can explain why the program was slow or died.

use crate::model::Environment;
use crate::sys::pages::page_size;
use crate::sys::{files, nodes};
use std::path::Path;

/// The kernel's counters when the program started.
pub struct Counters([Option<i64>; 2]);

impl Counters {
    pub fn now() -> Self {
        let all = procfs::vmstat().unwrap_or_default();
        Self(["pgmigrate_success", "oom_kill"].map(|name| all.get(name).copied()))
    }

    /// Records how the counters have changed, and how much of the host's memory is movable.
    pub fn record(&self, record: &mut Environment) {
        let now = Self::now();
        let [migrated, kills] = [0, 1].map(|at| Some((now.0[at]? - self.0[at]?).max(0) as u64));
        let zones = nodes::zones();
        let in_cma =
            files::parsed("/proc/meminfo").and_then(|info: procfs::Meminfo| info.cma_total);
        let in_zones: u64 = zones
            .iter()
            .filter(|zone| zone.is_movable)
            .map(|zone| zone.bytes)
            .sum();
        let (all, movable) = (
            zones.iter().map(|zone| zone.bytes).sum::<u64>(),
            in_zones + in_cma.unwrap_or(0),
        );
        record.set("trace_movable_bytes", movable);
        record.set("trace_pinnable_bytes", all.saturating_sub(movable));
        record.set_or_empty(
            "trace_migrated_bytes",
            migrated.map(|pages| pages * page_size()),
        );
        record.set_or_empty("trace_oom_kills", kills);
        let has_slingshot = ["/sys/class/cxi/cxi0", "/dev/cxi0"]
            .iter()
            .any(|path| Path::new(path).exists())
            || std::env::var("FI_PROVIDER").is_ok_and(|provider| provider.starts_with("cxi"));
        record.set("trace_slingshot", has_slingshot);
    }
}
