//! startup: the recipes that it measures, and what it makes of them.

use crate::common::*;

const SMALL: &str = "startup -d io_uring -q --sample 4M --threads 1,2 --rounds 1 --force -o run";

#[test]
fn every_recipe_is_an_ordinary_cell_and_the_full_size_is_checked() {
    let dir = Scratch::new();
    dir.mrbench(&format!(
        "{SMALL} --size 60T --modes shm --state cold --chunk 1M"
    ))
    .exits(0)
    .prints("60 TiB, extrapolated from samples of up to 4 MiB")
    .prints("(shm, not touched first, 1 thread)")
    .prints("does not fit in memory")
    .prints("Other threads can stall for")
    .prints("io_uring has no on-demand paging");
    for workload in ["startup", "startup-populate", "startup-cold"] {
        for mode in ["plain", "shm"] {
            for threads in [1, 2] {
                let filter =
                    format!("workload={workload} mode={mode} threads={threads} held={threads}");
                let time = |op: &str| dir.median("run", &format!("{filter} op={op}"));
                let fault = if workload == "startup-cold" {
                    0.0
                } else {
                    time("fault")
                };
                assert_eq!(time("total"), time("map") + fault + time("reg"), "{filter}");
            }
        }
    }
    dir.expect("run", "mode=shm held=4 size_bytes=4194304", "ok", "limit: ");
    assert!(!dir.read("run/summary.csv").contains("--cold"));
    dir.mark_quiet("run");
    dir.mrbench("compare run run").exits(0);
    dir.mrbench("report run -o report.html").exits(0);
    dir.mrbench("advise run")
        .exits(0)
        .prints("Now: 60 TiB takes about");
}

#[test]
fn attaching_is_set_only_against_other_ways_of_attaching() {
    let dir = Scratch::new();
    let done = dir
        .mrbench(&format!("{SMALL} --size 4M --state attached"))
        .exits(0)
        .prints("To attach, fault in and register 4 MiB, measured in full");
    assert!(!done.out.contains("plain") && !done.out.contains("memfd_create"));
    dir.expect("run", "mode=shm", "ok", "--state attached");
    dir.mrbench(SMALL).exits(2).says("--size");
    dir.mrbench(&format!("{SMALL} --size 1G,2G"))
        .exits(2)
        .says("one size");
    dir.mrbench(&format!("{SMALL} --size 1G --modes file --path nowhere"))
        .exits(1)
        .says("nowhere");
}

#[test]
fn the_advice_is_the_fastest_recipe_that_leaves_nothing_for_later() {
    let dir = Scratch::new();
    let mut summary =
        String::from("workload,mode,size_bytes,threads,held,op,device,kernel,clock,median_ns\n");
    for (recipe, times) in [
        (
            "startup-cold,shm,1073741824,1,1",
            &[("total", 1000), ("reg", 1000), ("reg-warm", 50)][..],
        ),
        (
            "startup-cold,shm+odp,1073741824,1,1",
            &[("total", 1), ("reg", 1)],
        ),
        (
            "startup-populate,shm,1073741824,4,4",
            &[("total", 250), ("fault", 225), ("reg", 25)],
        ),
        (
            "startup,contiguous,536870912,4,4",
            &[("total", 50), ("fault", 49), ("reg", 1)],
        ),
    ] {
        for (op, ms) in times {
            summary += &format!("{recipe},{op},mlx5_0,6.1,native,{ms}000000\n");
        }
    }
    dir.write("run/summary.csv", summary);
    let question = "option.full_size,214748364800\noption.present_modes,shm\noption.present_faults,registration";
    dir.write(
        "run/environment.csv",
        format!("key,value\nformat,1\ndevice_kind,nic\n{question}\n"),
    );
    dir.mrbench("advise run")
        .exits(0)
        .prints("Now: 200 GiB takes about 200 s, by extrapolation")
        .prints("95% of that is page faults")
        .prints("Best: about 20 s, about 10 times faster (contiguous, touched, 4 threads)")
        .prints("MADV_HUGEPAGE")
        .prints(
            "Best if it must stay shared: about 50 s, about 4 times faster (shm, populated, 4 threads)",
        )
        .prints("MADV_POPULATE_WRITE")
        .prints("only delays the faults");

    dir.edit(
        "run/summary.csv",
        "4,4,total,mlx5_0,6.1,native,250000000",
        "4,4,total,mlx5_0,6.1,native,110000000",
    );
    dir.mrbench("advise run")
        .prints("not clearly faster than this recipe: shm, populated");
    dir.edit(
        "run/summary.csv",
        "1,1,total,mlx5_0,6.1,native,1000000000",
        "1,1,total,mlx5_0,6.1,native,120000000",
    );
    dir.mrbench("advise run").prints("which is no clear gain");
}
