//! A start-up recipe as lines of C.

use crate::analysis::cost::startup::Recipe;
use crate::model::Run;
use crate::workload::Faults;
use crate::{device, memory};

const TOUCH: &str = "for (size_t at = 0; at < size; at += page_size) p[at] = 0;";
const TOUCH_AND_KEEP: [&str; 2] = [
    "for (size_t at = 0; at < size; at += page_size)",
    "    __atomic_fetch_add((volatile char *)p + at, 0, __ATOMIC_RELAXED);",
];
/// The loop is needed because the length of one request has only 32 bits.
const PREFETCH: [&str; 5] = [
    "for (size_t at = 0; at < size; at += 1 << 30) {",
    "    struct ibv_sge part = {(uintptr_t)p + at, MIN(size - at, 1 << 30), mr->lkey};",
    "    ibv_advise_mr(pd, IBV_ADVISE_MR_ADVICE_PREFETCH_WRITE,",
    "                  IBV_ADVISE_MR_FLAG_FLUSH, &part, 1);",
    "}",
];

pub fn lines(run: &Run, recipe: &Recipe, attached: bool) -> Vec<String> {
    let allocation = memory::source_of(&recipe.mode).map_or(&[][..], |source| match attached {
        true => source.calls_to_attach(),
        false => source.calls(),
    });
    let mut lines: Vec<String> = allocation.iter().map(|&line| line.into()).collect();
    if recipe.threads > 1 {
        lines.push(format!(
            "/* in each of {} threads, with p and size for its own part: */",
            recipe.threads
        ));
    }
    let faults: &[&str] = match recipe.faults {
        Faults::Touch if attached => &TOUCH_AND_KEEP,
        Faults::Touch => &[TOUCH],
        Faults::Populate => &["madvise(p, size, MADV_POPULATE_WRITE);"],
        Faults::Registration => &[],
    };
    lines.extend(faults.iter().map(|&line| line.into()));
    let registration = recipe.mode.registration;
    let access = if registration.is_on_demand() {
        "access | IBV_ACCESS_ON_DEMAND"
    } else {
        "access"
    };
    let call = device::kind_of(run)
        .map_or(device::verbs::CALL, |kind| kind.call)
        .replace("ACCESS", access);
    if recipe.one_region_each {
        lines.push(call.replace("START", "p").replace("LENGTH", "size"));
    } else {
        lines.push(format!(
            "for (size_t at = 0, chunk = {}; at < size; at += chunk)",
            recipe.chunk_bytes
        ));
        let call = call
            .replace("START", "p + at")
            .replace("LENGTH", "MIN(chunk, size - at)");
        lines.push(format!("    {}", call.replace("mr =", "mrs[at / chunk] =")));
    }
    if registration.prefetches() {
        lines.extend(PREFETCH.map(String::from));
    }
    lines
}
