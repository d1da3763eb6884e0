//! A traced program runs as it would have untraced, on real verbs, and its calls are recorded.

use crate::common::*;
use crate::guest;
use itertools::Itertools;

/// Traces each command, which must succeed and leave this many calls. Its run is named by its place.
fn trace_each(dir: &Scratch, commands: &[(&str, usize)]) -> Vec<Done> {
    let steps = commands.iter().enumerate().map(|(at, (command, _))| {
        format!("step run{at} mrbench trace -q --max-size 1M -o run{at} -- {command}\n")
    });
    guest::run(dir, &steps.collect::<String>());
    let check = |(at, (command, count)): (usize, &(&str, usize))| {
        let done = dir.step(&format!("run{at}")).exits(0);
        let calls = dir.table(&format!("run{at}/calls.csv"));
        assert_eq!(calls.len(), *count, "{command}: {done:?}");
        done
    };
    commands.iter().enumerate().map(check).collect()
}

#[test]
fn locks_small_stacks_forks_and_lost_rights_do_no_harm() {
    let dir = Scratch::new();
    dir.build_awkward();
    let done = trace_each(
        &dir,
        &[
            ("./awkward loader-lock", 2),
            ("./awkward plugin", 2),
            ("./awkward small-stacks", 4),
            ("./awkward no-descriptor", 2),
            ("./awkward other-user", 4),
            ("./awkward raw-forks 2", 8),
            ("./awkward forks 10", 24),
            ("./awkward beside-a-diagnosis", 5),
            (
                "sh -c './awkward allocations; LD_PRELOAD= ./awkward allocations'",
                2,
            ),
            ("./awkward two-copies", 6),
        ],
    );
    assert!(done.iter().all(|done| done.err.is_empty()), "{done:?}");
    let calls = |run: usize| dir.table(&format!("run{run}/calls.csv"));
    assert_eq!(calls(5).iter().map(|call| &call["pid"]).unique().count(), 3);
    assert!(
        calls(7)
            .iter()
            .any(|call| call["note"].contains("need local-write"))
    );
    assert!(done[8].out.lines().all_equal(), "{:?}", done[8]);
    assert_eq!(done[9].out, "2 calls\n");
    assert_eq!(
        calls(9).iter().map(|call| &call["device"]).join(" "),
        "bundled0 bundled0 rxe0 rxe0 rxe0 rxe0"
    );
}

#[test]
fn a_process_that_cannot_record_is_named_and_costs_only_its_own_calls() {
    let dir = Scratch::new();
    dir.build_awkward();
    guest::run(
        &dir,
        r#"
        umask 022
        as_user='setpriv --reuid 1000 --regid 1000 --clear-groups'
        step user mrbench trace -o user -- sh -c "$as_user ./awkward pairs; ./awkward pairs 2"
        step jailed mrbench trace -o jailed -- ./awkward other-root
        mkdir /run/jail; cd /run/jail; mkdir usr; ln -s usr/lib usr/lib64 .; mount --rbind /usr usr; cd -
        step jail mrbench trace -q -o jail -- chroot /run/jail sh -c 'echo inside'
        umount -l /run/jail/usr
    "#,
    );
    let user = dir.step("user").exits(0).says("2 registrations");
    let user = user.says("was not recorded, because it could not open the trace's file: EACCES");
    assert!(
        user.err.contains("awkward (pid") && !user.err.contains("ld.so"),
        "{user:?}"
    );
    assert_eq!(dir.environment("user")["complete"], "false");
    dir.mrbench("trace user").prints("another user");
    dir.step("jailed").exits(0).says("2 registrations");
    let jail = dir
        .step("jail")
        .exits(0)
        .prints("inside")
        .says("entered a chroot");
    assert!(!jail.err.contains("ld.so"), "{jail:?}");
}

#[test]
fn children_of_other_kinds_run_in_silence() {
    let dir = Scratch::new();
    dir.write("musl.c", "int main(void) { return 0; }");
    Done::of(dir.command("musl-gcc").args(["musl.c", "-o", "musl"])).exits(0);
    dir.write("script", "./musl && /usr/lib32/libc.so.6");
    guest::run(
        &dir,
        "chmod +x script; step all mrbench trace -q -o run -- ./script",
    );
    let done = dir.step("all").exits(0).prints("GNU C Library");
    assert_eq!(done.err, "");
}

#[test]
fn programs_on_an_older_glibc_are_traced() {
    let Some(libraries) = guest::recent_rdma_core() else {
        return;
    };
    let dir = Scratch::new();
    let root = format!("{libraries}/../x86_64-conda-linux-gnu/sysroot");
    let flags = format!(
        "-I{libraries}/../include --sysroot={root} -B{root}/usr/lib64 -L{root}/usr/lib64 -L{libraries} -ldl -lpthread \
         -Wl,--dynamic-linker={root}/lib64/ld-linux-x86-64.so.2,--disable-new-dtags,-rpath={root}/lib64:{libraries}"
    );
    dir.build_program(
        "awkward",
        include_str!("../common/awkward.c"),
        &format!("{flags} -libverbs"),
    );
    dir.build_program("traced", include_str!("../common/traced.c"), &flags);
    dir.build_program(
        "version",
        "int main(void) { return !puts(gnu_get_libc_version()); }",
        &format!("-include stdio.h -include gnu/libc-version.h {flags}"),
    );
    let done = trace_each(
        &dir,
        &[
            ("./awkward pairs", 2),
            ("./traced by-version", 2),
            ("./version", 0),
        ],
    );
    assert_eq!(done[2].out, "2.28\n");
}
