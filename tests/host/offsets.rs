//! Offsets as an axis: measured, shown and compared.

use crate::common::*;

const QUICK: &str = "-q -d io_uring --rounds 1 -n 3";

#[test]
fn each_offset_has_its_cells_rows_and_lines() {
    let dir = Scratch::new();
    let done = dir
        .mrbench(&format!(
            "{QUICK} --modes plain -s 4K,1M --offset 8K,0,64,0 -o run"
        ))
        .exits(0);
    assert_eq!(dir.rows("run", "workload=sweep status=ok").len(), 12);
    assert_eq!(dir.rows("run", "workload=copy").len(), 2);
    for offset in ["0", "64", "8192"] {
        let has_row = |line: &str| line.split_whitespace().take(3).eq(["1", "MiB", offset]);
        assert!(done.out.lines().any(has_row), "{}", done.out);
    }
    dir.mrbench("report run -o run.svg").exits(0);
    assert!(dir.read("run.svg").contains("plain, offset 8192"));
    let alts = dir.mrbench(&format!(
        "{QUICK} --modes plain -s 4K --offset 0,8K --format alts -o alts"
    ));
    assert_eq!(
        alts.exits(0)
            .prints(", offset 8192\nsz")
            .out
            .matches("sz 0x1000")
            .count(),
        2
    );
}

#[test]
fn a_region_starts_at_its_own_page_of_the_buffer() {
    let dir = Scratch::new();
    dir.build_interposer();
    // The stand-in hangs on a region of this length: 100 bytes of its page, and then the data.
    let mut sweep = dir.mrbench_command(&format!(
        "{QUICK} --modes plain -s 8K --offset 100,8K,8292 --stuck-after 1 -o run"
    ));
    Done::of(
        sweep
            .env("LD_PRELOAD", dir.path("interpose.so"))
            .env("HANG_AT", "8292"),
    )
    .exits(1);
    for (offset, status) in [(100, "failed"), (8192, "ok"), (8292, "failed")] {
        dir.expect(
            "run",
            &format!("workload=sweep offset={offset}"),
            status,
            "",
        );
    }
}

#[test]
fn huge_pages_that_an_offset_skips_need_no_proof() {
    let dir = Scratch::new();
    for command in ["sweep", "sweep --cold", "threads --threads 1"] {
        dir.mrbench(&format!(
            "{command} {QUICK} --modes contiguous -s 2M --offset 5M -o run --force"
        ))
        .exits(0);
        dir.expect("run", "op=reg huge_percent=100", "ok", "");
    }
}

#[test]
fn two_offsets_are_compared_as_two_modes_are() {
    let dir = Scratch::new();
    let sweep = &sweeps()[0];
    dir.copy_run(sweep, "at-0", |_| ());
    dir.copy_run(sweep, "at-8K", |row| {
        row.insert("offset".into(), "8192".into());
        scale(row, EVERY_CALL, 3.0);
    });
    let said = "BASE at offset 0 is set against NEW at offset 8192";
    dir.mrbench("compare at-0 at-8K").exits(1).prints(said);
    dir.mrbench("compare at-8K at-0 --strict").exits(0);

    let later = dir.read("at-8K/summary.csv");
    dir.write(
        "both.csv",
        dir.read("at-0/summary.csv") + later.split_once('\n').unwrap().1,
    );
    dir.mrbench("compare both.csv both.csv").exits(0);
    dir.mrbench("compare both.csv both.csv --offset 0:8K")
        .exits(1)
        .prints(said);
    dir.mrbench("compare both.csv both.csv --offset 0:4K")
        .exits(2)
        .says("--offset 0:4096")
        .says("offset 8192");
}
