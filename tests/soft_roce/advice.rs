//! Each piece of advice comes with its fact, and not without it.

use crate::common::*;
use crate::diagnoses::run;

#[track_caller]
fn lacks(done: &Done, texts: &[&str]) {
    for text in texts {
        assert!(
            !format!("{}{}", done.out, done.err).contains(text),
            "{text}: {done:?}"
        );
    }
}

#[test]
fn advice_on_faults_and_on_freed_memory_depends_on_the_memory() {
    let dir = run(r#"
        for case in cold-base cold-huge mapped-again allocated-again guard-page reopened helper; do
            step $case mrbench trace -- ./cases $case
        done
    "#);
    dir.step("cold-base")
        .exits(0)
        .says("Huge pages would take far fewer faults");
    lacks(
        &dir.step("cold-huge").says("Page faults took"),
        &["uge pages would", "earlier"],
    );
    lacks(
        &dir.step("mapped-again").says("Reuse the buffer"),
        &["MALLOC_"],
    );
    dir.step("allocated-again").says("MALLOC_MMAP_MAX_");
    lacks(
        &dir.step("guard-page").says("allows no access"),
        &["nvidia-peermem"],
    );
    dir.step("reopened")
        .first_finding("again 4 times")
        .first_finding("keep the device, the protection domain and the region open");
    let helper = dir.step("helper").says("borrow > reg");
    helper.says("Most of that came from hoard > reg (cases)");
}

#[test]
fn fork_protection_is_named_only_where_it_is_on() {
    let dir = run(r#"
        step freed env FORK_INIT=1 mrbench trace -- ./cases freed-before-a-fork
        step unprotected mrbench trace -- ./cases freed-before-a-fork
        for setting in OTHER=1 FORK_INIT=1; do
            env $setting HOLD=/run/held.pid ./cases kept-from-forks &
            until [ -s /run/held.pid ]; do sleep 0.1; done
            step ${setting%=1} mrbench doctor --pid $!; kill $!; rm /run/held.pid
        done
    "#);
    dir.step("freed")
        .first_finding("MADV_DONTFORK")
        .first_finding("Deregister before free()");
    lacks(&dir.step("unprotected").exits(0), &["fork"]);
    lacks(
        &dir.step("OTHER").prints("regions: 1"),
        &["protection is on"],
    );
    dir.step("FORK_INIT").prints("fork protection is on");
}

#[test]
fn a_regions_pages_are_named_by_size_and_place() {
    let dir = run(r#"
        ulimit -l unlimited
        step hole mrbench trace -o hole -- ./cases hole
        step hole-user nobody mrbench trace -o hole-user -- ./cases hole
        step refused env LD_PRELOAD=$PWD/interpose.so NO_ROOM=1 mrbench trace -- ./cases hole
        sizes=/sys/kernel/mm/transparent_hugepage
        [ -d $sizes/hugepages-64kB ] || exit 0
        echo madvise >$sizes/hugepages-64kB/enabled; echo never >$sizes/hugepages-2048kB/enabled
        step mid mrbench trace -o mid -- ./cases huge
        step mid-user nobody mrbench trace -o mid-user -- ./cases huge
        step replay mrbench replay mid -q --rounds 1 -n 1 -o replayed
        echo never >$sizes/hugepages-64kB/enabled; echo inherit >$sizes/hugepages-2048kB/enabled
    "#);
    for step in ["hole", "hole-user", "refused"] {
        let done = dir
            .step(step)
            .first_finding("30 MiB in pages of 2 MiB and 2 MiB in pages of 4 KiB")
            .first_finding("at offset 10 MiB")
            .first_finding("8,192 entries, not 16");
        lacks(&done, &["try huge pages"]);
    }
    assert_eq!(dir.table("hole/calls.csv")[0]["page_bytes"], "4096");
    dir.mrbench("trace hole").prints("at offset 10 MiB");
    if dir.environment("hole")["thp_sizes"].is_empty() {
        return;
    }
    dir.step("mid").first_finding("8 MiB in pages of 64 KiB");
    dir.step("mid-user")
        .first_finding("base or mid-size pages")
        .says("Only root can tell");
    let page_bytes = |run: &str| dir.table(&format!("{run}/calls.csv"))[0]["page_bytes"].clone();
    assert_eq!(["mid", "mid-user"].map(page_bytes), ["65536", ""]);
    dir.step("replay").says("matches the program is thp-64k");
    dir.expect("replayed", "mode=thp-64k", "ok", "");
    dir.expect(
        "replayed",
        "mode=contiguous",
        "unsupported",
        "hugepages-2048kB/enabled",
    );
}
