//! `explain` by sampling, and on the stored profiles of two kernels.

use crate::common::*;

fn recorded() -> Scratch {
    let dir = Scratch::new();
    let copy = ["-r", &format!("{ROOT}/tests/profiles/."), "."];
    Done::of(dir.command("cp").args(copy)).exits(0);
    dir
}

#[test]
fn a_sampled_run_is_marked_and_its_cold_calls_are_page_faults() {
    let dir = Scratch::new();
    let line = "-d io_uring -s 32M --modes plain --cold --rounds 1";
    let found = dir
        .mrbench(&format!("explain {line} -o why --format json"))
        .exits(0)
        .json();
    assert_eq!(found["runs"][0]["profiling"], "sampled");
    dir.expect("why", "", "ok", "profiled (sampled)");
    assert!(
        dir.table("why/profile.csv")
            .iter()
            .any(|row| row["stack"].contains(";handle_mm_fault;") && row["stage"] == "page faults")
    );
    dir.mrbench("explain why")
        .exits(0)
        .prints("(sampled)")
        .prints("It pins on the slow path");

    dir.mrbench("explain -d io_uring -s 4K --rounds 1 -o small")
        .exits(0)
        .prints("user space");

    dir.mrbench(&format!("sweep {line} -n 3 -o plain")).exits(0);
    dir.mrbench("compare plain why")
        .prints("profiling is unset in BASE and sampled in NEW");
    dir.mrbench("compare plain/summary.csv why/summary.csv")
        .prints("measured different things");
    dir.mrbench("explain plain").exits(2).says("has no profile");
    dir.mrbench(&format!("explain why {ROOT}/results/recorded/explain"))
        .exits(2)
        .says("not profiled in the same way");
}

#[test]
fn the_difference_adds_up_and_no_renaming_outweighs_it() {
    let found = recorded()
        .mrbench("explain old new --format json")
        .exits(0)
        .json();
    let change =
        |it: &serde_json::Value| it["new_ns"].as_f64().unwrap() - it["base_ns"].as_f64().unwrap();
    let parts = |it: &serde_json::Value, name: &str| it[name].as_array().unwrap().clone();
    for cell in parts(&found, "differences") {
        assert_eq!(
            parts(&cell, "stages").iter().map(change).sum::<f64>(),
            change(&cell)
        );
        for stage in parts(&cell, "stages") {
            assert_eq!(
                parts(&stage, "functions").iter().map(change).sum::<f64>(),
                change(&stage)
            );
        }
    }
    let worst = &found["differences"][0];
    let functions = parts(worst, "stages")
        .into_iter()
        .flat_map(|stage| parts(&stage, "functions"));
    let moved: f64 = functions.map(|it| change(&it).abs()).sum();
    assert!(moved < 2.0 * change(worst), "{moved}");
}

#[test]
fn renamed_functions_are_paired_and_new_ones_are_named() {
    recorded()
        .mrbench("explain old new -s 16M --op reg")
        .prints("  try_get_folio ")
        .prints("  gup_fast_folio_allowed ")
        .prints("try_grab_folio_fast takes the place of try_grab_folio.");
}

#[test]
fn a_change_in_a_rep_instruction_says_so() {
    let dir = recorded();
    Done::of(dir.command("cp").args(["-r", "new", "cleared"])).exits(0);
    let cleared = "sweep,plain,4096,0,1,0,reg,ib_umem_get;clear_page_erms,pinning,4100\n";
    dir.write("cleared/profile.csv", dir.read("new/profile.csv") + cleared);
    let caveat = "counts a rep instruction once for each byte";
    dir.mrbench("explain new cleared -s 4K --op reg --format mail")
        .prints(caveat);
    assert!(!dir.mrbench("explain old new").out.contains("QEMU counts"));

    dir.copy_run(&dir.path("new"), "risen", |row| {
        if row["op"] == "reg" {
            let factor = 1.0 + 4100.0 / number(row, "median_ns");
            scale(row, EVERY_CALL, factor);
        }
    });
    dir.mrbench("compare new risen --threshold 2 --format mail")
        .prints("about the count for clearing")
        .prints(caveat);
}

#[test]
fn mail_and_folded_stacks_suit_their_readers() {
    let dir = recorded();
    dir.edit("new/environment.csv", "label,", "label,# naïve --- µ ");
    for command in ["explain old new", "explain new", "compare old new"] {
        let mail = dir.mrbench(&format!("{command} --format mail")).fits(72);
        let mail = mail
            .prints("rxe0, kernel 6.12.")
            .prints("counted clock")
            .prints("mrbench explain --kernel 6.1 ")
            .prints("ibv_reg_mr()")
            .prints("Soft-RoCE")
            .prints("QEMU");
        assert!(!mail.out.contains("slower"), "{}", mail.out);
        assert!(
            mail.out.is_ascii() && !mail.out.contains("\n#"),
            "{}",
            mail.out
        );
    }
    let folded = dir
        .mrbench("explain new -s 16M --op reg --format folded")
        .says("counted clock")
        .out;
    let sum: f64 = folded
        .lines()
        .map(|line| line.rsplit(' ').next().unwrap().parse::<f64>().unwrap())
        .sum();
    let median = dir.median("new", "size_bytes=16777216 op=reg");
    assert!((sum / median - 1.0).abs() < 0.001 && folded.starts_with("[user space]"));
}

#[test]
fn the_report_has_stages_and_a_flame_graph_in_which_names_stay_text() {
    let dir = recorded();
    dir.edit("new/profile.csv", "ib_umem_get", "<script>a&b");
    dir.mrbench("report old new").exits(0);
    let html = dir.read("report.html");
    for wanted in [
        "where the cost goes",
        "Red functions grew",
        "&lt;script&gt;a&amp;b",
    ] {
        assert!(html.contains(wanted), "{wanted}");
    }
    assert!(!html.contains("<script") && !html.contains("NaN"));
}

#[test]
fn a_request_that_would_mislead_is_refused() {
    let dir = recorded();
    for (line, why) in [
        ("old --cold", "--cold is for measuring"),
        ("old --kernel 6.1", "--kernel is for measuring"),
        ("--memory 4G", "add --kernel"),
        ("old -s 3K", "it has plain reg, plain dereg, at 4 KiB"),
    ] {
        dir.mrbench(&format!("explain {line}")).exits(2).says(why);
    }
    let half: Vec<_> = dir
        .read("new/profile.csv")
        .lines()
        .step_by(2)
        .map(String::from)
        .collect();
    dir.write("new/profile.csv", half.join("\n"));
    dir.mrbench("explain new").prints("but the stopwatch gave");
    dir.edit("old/profile.csv", ",pinning,", ",,");
    dir.mrbench("explain old")
        .exits(2)
        .says("profile.csv")
        .says("needs its stack, stage and ns");
}

#[test]
fn stored_runs_keep_the_order_and_the_parameters_that_the_lab_was_given() {
    let dir = recorded();
    dir.edit("old/environment.csv", "lab_side,1", "lab_side,3");
    dir.edit(
        "old/environment.csv",
        "lab_append,",
        "lab_append,mitigations=off",
    );
    dir.edit(
        "old/environment.csv",
        "RDMAV_FORK_SAFE,",
        "RDMAV_FORK_SAFE,set to '1'",
    );
    std::fs::create_dir(dir.path("why")).unwrap();
    Done::of(dir.command("mv").args(["old", "why/a"])).exits(0);
    Done::of(dir.command("mv").args(["new", "why/b"])).exits(0);
    dir.mrbench("explain why")
        .prints("before: b: rxe0, kernel 6.12.")
        .prints("after:  a (mitigations=off): rxe0, kernel 6.1.")
        .prints("RDMAV_FORK_SAFE (mrbench compare shows how)");
    dir.mrbench("explain why why/a --format json")
        .exits(2)
        .says("one run or two");
}

#[test]
fn a_helper_includes_no_more_than_its_stage_has() {
    let found = recorded().mrbench("explain old --format json").json();
    for cell in found["runs"][0]["cells"].as_array().unwrap() {
        let functions = cell["functions"].as_array().unwrap().iter();
        for leaf in functions.filter(|it| it["function"] == "memset_erms") {
            assert_eq!(leaf["own_ns"], leaf["inclusive_ns"]);
        }
        assert!(cell.to_string().contains("memset_erms") || cell["op"] == "dereg");
    }
}

#[test]
fn a_run_that_caught_no_sample_says_so() {
    let dir = Scratch::new();
    dir.write(
        "run/summary.csv",
        "mode,size_bytes,median_ns,note\nplain,4096,900,profiled (sampled)\n",
    );
    dir.mrbench("explain run")
        .exits(2)
        .says("no sample fell inside a timed call");
}

#[test]
fn a_mail_shows_the_change_of_each_stage_that_it_leads_with() {
    let dir = recorded();
    Done::of(dir.command("cp").args(["-r", "new", "more"])).exits(0);
    let tiny = "sweep,plain,16777216,0,1,0,reg,ib_umem_get;rxe_more,driver,77\n";
    dir.write("more/profile.csv", dir.read("new/profile.csv") + tiny);
    let mail = dir
        .mrbench("explain new more -s 16M --op reg --format mail")
        .prints("driver +77")
        .out;
    let row = mail.lines().find(|line| line.starts_with("  driver"));
    assert!(row.is_some_and(|row| row.contains(" +77 ")), "{mail}");
}
