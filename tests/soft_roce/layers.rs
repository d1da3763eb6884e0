//! The libraries above verbs, the ways to avoid a registration, and scattered memory.

use crate::common::*;
use crate::guest;

const QUICK: &str = "-q --rounds 1 -n 3";

/// `setup` chooses the libraries. Returns their versions.
fn sweep_both(setup: &str) -> [String; 2] {
    let dir = Scratch::new();
    guest::run(
        &dir,
        &format!(
            "{setup}\nstep all mrbench sweep {QUICK} -d rxe0,ucx,libfabric -s 4K,1M --no-copy -o run"
        ),
    );
    let done = dir
        .step("all")
        .exits(0)
        .prints("ucx on rxe0, 1 MiB of plain")
        .prints("libfabric on rxe0");
    assert_eq!(done.out.matches("A hit in its cache").count(), 2);
    dir.expect(
        "run/rxe0",
        "mode=cached",
        "unsupported",
        "no registration cache",
    );
    ["run/ucx", "run/libfabric"].map(|run| {
        dir.expect(run, "mode=plain", "ok", "");
        dir.expect(run, "mode=cached", "ok", "the rest are hits");
        dir.mrbench(&format!("compare {run} {run}"))
            .prints("a library on a software device");
        let record = dir.environment(run);
        assert_eq!(record["underlying_device"], "rxe0");
        record["library_version"].clone()
    })
}

#[test]
fn both_libraries_sweep_with_and_without_their_caches() {
    let own = sweep_both("unset LD_LIBRARY_PATH");
    if let Some(recent) = guest::recent_rdma_core() {
        let newer = sweep_both(&format!("export LD_LIBRARY_PATH={recent}"));
        assert!(
            own[0] != newer[0] && own[1] != newer[1],
            "{own:?} {newer:?}"
        );
    }
}

#[test]
fn what_registers_nothing_gives_no_figure() {
    let dir = Scratch::new();
    guest::run(
        &dir,
        &format!(
            "unset LD_LIBRARY_PATH
            step tcp mrbench {QUICK} -d libfabric:tcp -s 4K
            step ucx env UCX_TLS=self,sysv mrbench {QUICK} -d ucx -s 4K
            step off env FI_MR_CACHE_MAX_COUNT=0 mrbench {QUICK} -d libfabric:verbs --modes cached -s 4K -o off
            step small env FI_MR_CACHE_MAX_SIZE=2000000 mrbench {QUICK} -d libfabric:verbs --modes cached -s 1M,4M --no-copy -o small"
        ),
    );
    dir.step("small").exits(0);
    dir.expect("small", "size_bytes=1048576", "ok", "the rest are hits");
    dir.expect(
        "small",
        "size_bytes=4194304",
        "unsupported",
        "FI_MR_CACHE_MAX_SIZE",
    );
    dir.step("tcp").exits(2).says("pins nothing");
    dir.step("ucx").exits(2).says("pins nothing");
    dir.step("off")
        .exits(2)
        .says("the cache of libfabric:verbs is off");
    assert_eq!(
        dir.environment("off")["FI_MR_CACHE_MAX_COUNT"],
        "set to '0'"
    );
}

#[test]
fn the_libraries_serve_the_other_commands() {
    let dir = Scratch::new();
    dir.build_traced();
    guest::run(
        &dir,
        &format!(
            r#"
            unset LD_LIBRARY_PATH
            mrbench trace -q -o trace -- ./traced loop 3 65536
            both="{QUICK} -d ucx,libfabric --modes plain"
            mrbench threads $both -s 1M --threads 2 -o threads
            mrbench held $both --held 20 -o held
            mrbench replay trace $both,cached -o replay
            step ab mrbench ab -q -d ucx --a '--modes plain' --b '--modes cached' -s 1M --rounds 1 -n 3
            step doctor env COLUMNS=80 mrbench doctor"#
        ),
    );
    for run in ["threads", "held", "replay"] {
        dir.expect(&format!("{run}/ucx"), "", "ok", "");
        dir.expect(&format!("{run}/libfabric"), "", "ok", "");
    }
    // One pass, with its miss, is all that a round of a cached replay has.
    let cached = &dir.rows("replay/ucx", "mode=cached op=reg")[0];
    assert_eq!(
        (&*cached["samples"], &cached["first_ns"]),
        ("1", &cached["median_ns"])
    );
    dir.step("ab").prints("Verdict");
    let doctor = dir
        .step("doctor")
        .prints("ucx: a library on software RDMA")
        .prints("libfabric: a library")
        .prints("rxe0  io_uring")
        .fits(80)
        .out;
    assert!(doctor.lines().count() <= 40, "{doctor}");
}

#[test]
fn windows_grant_and_take_back_access_and_soft_roce_has_no_rereg() {
    let dir = Scratch::new();
    guest::run(
        &dir,
        &format!(
            "step windows mrbench windows {QUICK} -s 100,16M -o windows\nstep rereg mrbench rereg {QUICK} -s 4K -o rereg"
        ),
    );
    dir.step("windows")
        .exits(0)
        .prints("a window of type 1")
        .prints("a window of type 2");
    assert_eq!(dir.rows("windows", "status=ok").len(), 20);
    dir.step("rereg").exits(2);
    dir.expect("rereg", "", "unsupported", "no ibv_rereg_mr");
}

#[test]
fn scattered_memory_is_proven_or_says_that_it_is_not() {
    let dir = Scratch::new();
    guest::run(
        &dir,
        &format!(
            "mrbench {QUICK} --modes scattered,contiguous -s 8K,4M -o root
            nobody mrbench {QUICK} --modes scattered -s 1M -o user
            step cold mrbench {QUICK} --modes scattered --cold -s 1M"
        ),
    );
    for filter in [
        "mode=scattered size_bytes=8192 segments=2",
        "mode=scattered segments=1024 note=",
        "mode=contiguous size_bytes=8192 segments=1",
    ] {
        dir.expect("root", filter, "ok", "");
    }
    dir.expect("user", "segments=", "ok", "unproven");
    dir.step("cold")
        .exits(2)
        .prints("must be touched by mrbench");
}
