//! The report and the plot scripts. `scripts/test` puts matplotlib and gnuplot on the PATH.

use crate::common::*;

fn two_runs() -> Scratch {
    let dir = Scratch::new();
    let counted = || Synthetic {
        clock: "counted",
        ..Synthetic::default()
    };
    Synthetic {
        environment: "label,<script>alert(1)</script> & $x^$\u{1}\n",
        ..counted()
    }
    .write(&dir, "base");
    Synthetic {
        factor: |size| if size == 1 << 30 { 0.0 } else { 1.5 },
        ..counted()
    }
    .write(&dir, "new");
    dir
}

#[test]
fn the_report_is_offline_and_labels_stay_text() {
    let dir = two_runs();
    dir.mrbench("report base new --out out/report.html")
        .exits(0);
    let html = dir.read("out/report.html");
    for wanted in [
        "Verdict: regression",
        "instructions per call",
        "What else differed",
        "&lt;script&gt;",
    ] {
        assert!(html.contains(wanted), "{wanted}");
    }
    assert!(
        ["<script", "src=", "href=", "NaN", "url("]
            .iter()
            .all(|unwanted| !html.contains(unwanted))
    );
}

#[test]
fn the_chart_is_well_formed_and_marks_failures() {
    let dir = two_runs();
    dir.mrbench("report base new --out chart.svg").exits(0);
    let parse = "import xml.etree.ElementTree as tree; print(*tree.parse('chart.svg').getroot().itertext())";
    Done::of(dir.command("python3").args(["-c", parse]))
        .exits(0)
        .prints("<script>alert(1)</script>")
        .prints("test0, kernel 1.0, counted clock")
        .prints("plain, new, 1 GiB: no figure");
    Synthetic::default().write(&dir, "native");
    dir.mrbench("report base native --out chart.svg")
        .exits(2)
        .says("different clocks");
    dir.mrbench("report base native --out both.html").exits(0);
    dir.mrbench("report base --out chart.png")
        .exits(2)
        .says(".html, .svg, .md, .tex, .csv or .json");
}

#[test]
fn both_plot_scripts_draw_every_kind_of_file() {
    let dir = two_runs();
    dir.mrbench("-d io_uring -s 1..1M,60T --rounds 1 -n 3 -o real")
        .exits(1);
    let python = |args: &[&str]| {
        Done::of(
            dir.command("python3")
                .arg(format!("{ROOT}/plot/plot.py"))
                .args(args),
        )
    };
    for (kind, signature) in [("png", "PNG"), ("svg", "<svg"), ("pdf", "%PDF")] {
        let files = ["one", "two", "gnuplot"].map(|name| format!("{name}.{kind}"));
        python(&["real/summary.csv", "-o", &files[0]]).exits(0);
        python(&["base", "new", "-o", &files[1]]).exits(0);
        Done::of(dir.command("gnuplot").args([
            "-c",
            &format!("{ROOT}/plot/plot.gp"),
            "real/summary.csv",
            &files[2],
        ]))
        .exits(0);
        for file in files {
            let contents = std::fs::read(dir.path(&file)).unwrap();
            assert!(
                contents.len() > 5000 && String::from_utf8_lossy(&contents).contains(signature),
                "{file}"
            );
        }
    }
    assert!(dir.read("two.svg").contains("instructions per call"));
    assert!(["one.svg", "gnuplot.svg"].iter().all(|file| {
        ["io_uring, kernel", "failed"]
            .iter()
            .all(|text| dir.read(file).contains(text))
    }));
    python(&["base", "real"])
        .exits(2)
        .says("cannot share an axis");
}

#[test]
fn the_report_leads_with_its_verdict_and_draws_single_calls() {
    let dir = Scratch::with_released_runs();
    dir.mrbench("report sweep-a sweep-b --distribution 64K")
        .exits(0);
    let html = dir.read("report.html");
    let parts = [
        "Verdict: ",
        "<figure>",
        "Advice from",
        "single calls of reg at 64 KiB",
        "<summary>Ratios",
    ];
    assert!(parts.map(|part| html.find(part).expect(part)).is_sorted());
    assert!(html.contains("copying instead") && !html.contains("<figcaption>copy"));
    dir.mrbench("report sweep-a --distribution 3K")
        .exits(2)
        .says("no calls of 3 KiB");
}

#[test]
fn each_workloads_report_has_its_own_chart_with_the_stored_figures() {
    let dir = Scratch::with_released_runs();
    for (run, caption, axis) in [
        ("sweep-a", "sweep: time per call", "share of calls"),
        (
            "threads",
            "threads of 32 MiB: time for the whole buffer",
            "threads",
        ),
        ("held", "held of 4 KiB: time per call", "regions held"),
        ("churn", "churn: cost as the run goes on", "time elapsed"),
        (
            "ceiling",
            "ceiling: the most that could be registered",
            "size reached",
        ),
        (
            "ceiling-memlock",
            "ceiling: the most that could be registered",
            "regions held",
        ),
        (
            "pingpong",
            "pingpong: single calls of round-trip at 4 KiB",
            "time per call",
        ),
        (
            "pingpong-server",
            "pingpong: single calls of cycle at 4 KiB",
            "calls in order",
        ),
        (
            "pingpong-remap",
            "pingpong-remap: time per call",
            "dontneed",
        ),
        ("remap-reuse", "remap: time per call", "time per call"),
        (
            "first-access",
            "first-access-cold: time per call",
            "time per call",
        ),
        ("reopen", "reopen: time per call", "time per call"),
    ] {
        dir.mrbench(&format!("report {run}")).exits(0);
        let (html, row) = (dir.read("report.html"), &dir.rows(run, "status=ok")[0]);
        let source = format!(
            "{}, kernel {}, {} clock",
            row["device"], row["kernel"], row["clock"]
        );
        let parts = [
            format!("<figcaption>{caption}"),
            format!(">{axis}</text>"),
            source,
        ];
        assert!(
            parts.iter().all(|part| html.contains(part)) && !html.contains("NaN"),
            "{run}"
        );
        if run == "held" {
            let dereg = dir.median(run, "held=0 op=dereg");
            assert!(html.contains(&format!("<title>plain, 0: {dereg:.0} ns</title>")));
        }
    }
    dir.mrbench("report alts.log -o chart.svg").exits(0);
    assert!(dir.read("chart.svg").contains(">time per call</text>"));
}

#[test]
fn a_startup_report_is_one_chart_of_the_ranking() {
    let dir = Scratch::with_released_runs();
    dir.mrbench("report startup").exits(0);
    let html = dir.read("report.html");
    assert_eq!(html.matches("<figure>").count(), 1);
    assert!(html.contains("<figcaption>To allocate") && html.contains(", best"));
}

#[test]
fn a_kernel_that_was_booted_twice_keeps_its_name() {
    let dir = Scratch::new();
    dir.mrbench(&format!(
        "report {ROOT}/results/recorded/kernels -o chart.svg"
    ))
    .exits(0);
    assert!(dir.read("chart.svg").contains("reg, relative to 6.1."));
}

#[test]
fn the_plot_script_draws_every_kind_of_stored_run() {
    let dir = Scratch::new();
    let script = r#"
import pathlib, sys
root = pathlib.Path(sys.argv[1])
sys.path.insert(0, str(root / "plot"))
import plot
plot.rc("svg", fonttype="none")
def draw(*words, out="out.svg"):
    sys.argv = ["plot.py", *map(str, words), "-o", out]
    assert plot.main() == 0, words
    return pathlib.Path(out).read_text(encoding="latin-1")
axes = {"threads": ">threads<", "held": "regions held", "churn": "elapsed", "ceiling": "the most that"}
runs = [file.parent for top in ("results/recorded", "tests/released") for file in (root / top).rglob("summary.csv")]
kinds = {frozenset(row["workload"] for row in plot.read(run / "summary.csv")): run for run in runs}
for run in kinds.values():
    assert axes.get(run.name, " clock") in draw(run), run
kernels = root / "results/recorded/kernels"
assert "relative to 6.1." in draw(kernels, "--ratio")
assert "share of calls" in draw(root / "results/recorded/io-uring", "--cdf", "1M")
chosen = draw(kernels, "--mean", "--modes", "plain", "-s", "4K..1M", "--title", "A $title")
assert all(text in chosen for text in ("A $title", "mean instructions", "counted clock"))
assert "scattered" not in chosen and "1 GiB" not in chosen
assert "ratio of median instructions" in draw(kernels, "--ratio")
assert plot.SHADING in draw(kernels, "--modes", "plain") and plot.SHADING in draw(kernels, "--shading")
assert plot.SHADING not in draw(kernels) + draw(kernels, "--modes", "plain", "--no-shading")
assert "plain, after" in draw(kernels, "--names", "before,after")
saved = []
plot.Figure.savefig, save = (lambda figure, *rest, **named: saved.append(figure) or save(figure, *rest, **named)), plot.Figure.savefig
draw(kernels, "--paper", "--op", "reg", out="out.png")
saved[0].draw_without_rendering()
curves = saved[0].axes[0]
assert curves.get_position().height > 0.45 and curves.yaxis.label.get_window_extent().height < curves.bbox.height
paper = draw(kernels, "--paper", out="out.pdf")
assert "/FontFile2" in paper and "/Type3" not in paper and "/MediaBox [ 0 0 239.76 " in paper
print(len(kinds))
"#;
    let done = Done::of(
        dir.beside_mrbench("python3")
            .args(["-B", "-c", script, ROOT]),
    )
    .exits(0);
    assert!(done.out.lines().last().unwrap().parse::<u32>().unwrap() >= 12);
}

#[test]
fn the_script_draws_a_series_of_runs_as_one_line() {
    let dir = Scratch::new();
    for side in ["before", "after"] {
        let sweep = "sweep -q -d io_uring --modes plain --no-copy -s 4K,8K --rounds 1 --runs 2 --interval 1ms";
        dir.mrbench(&format!("{sweep} -o {side}")).exits(0);
    }
    let mut script = dir.beside_mrbench("python3");
    script.arg(format!("{ROOT}/plot/plot.py"));
    Done::of(script.args(["before", "after", "--ratio", "-o", "ratio.svg"])).exits(0);
    let figure = dir.read("ratio.svg");
    assert!(figure.contains("plain, after") && figure.contains("relative to before"));

    std::fs::rename(dir.path("after"), dir.path("it's $(new)")).unwrap();
    let recorded = format!("{ROOT}/results/recorded/io-uring");
    let mut gnuplot = dir.command("gnuplot");
    gnuplot.args(["-c", &format!("{ROOT}/plot/plot.gp")]);
    Done::of(gnuplot.args(["before", "it's $(new)", &recorded, "all.svg"])).exits(0);
    let figure = dir.read("all.svg");
    assert!(
        ["plain, before", "$(new)", "contiguous, io-uring", ">1 GiB<"]
            .iter()
            .all(|text| figure.contains(text))
    );
}

#[test]
fn the_rows_of_all_runs_make_one_table() {
    let dir = Scratch::new();
    let runs = other_sweeps("loaded");
    dir.copy_runs(&runs[..2], "=side", |_| ());
    dir.copy_run(&runs[2], "one", |_| ());
    dir.mrbench("report =side one one --out all.csv").exits(0);
    let header = |name| dir.read(name).lines().next().unwrap().to_owned();
    assert_eq!(
        header("all.csv"),
        format!(
            "run,{},on_cpu_percent,wait_ns,mean_wait_ns,flags,kernel_state,limit,name,host,board,firmware,device_kind",
            header("one/summary.csv")
        )
    );
    let mut rows = dir.table("all.csv").into_iter();
    for (folder, name) in [
        ("=side/0", "'=side/0"),
        ("=side/1", "'=side/1"),
        ("one", "one"),
    ] {
        for stored in dir.rows(folder, "") {
            let row = rows.next().unwrap();
            assert_eq!(row["run"], name);
            assert!(
                ["size_bytes", "op", "status", "mean_ns", "median_ns"]
                    .iter()
                    .all(|&key| row[key] == stored[key])
            );
        }
    }
    assert!(rows.next().is_none());
    let before = dir.read("one/summary.csv");
    dir.mrbench("report =side --out one/summary.csv")
        .exits(2)
        .says("would replace");
    assert_eq!(dir.read("one/summary.csv"), before);
}
