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
        .prints("plain, new, 1 GiB: failed");
    Synthetic::default().write(&dir, "native");
    dir.mrbench("report base native --out chart.svg")
        .exits(2)
        .says("different clocks");
    dir.mrbench("report base native --out both.html").exits(0);
    dir.mrbench("report base --out chart.png")
        .exits(2)
        .says(".html or .svg");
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
fn a_kernel_that_was_booted_twice_keeps_its_name() {
    let dir = Scratch::new();
    dir.mrbench(&format!(
        "report {ROOT}/results/recorded/kernels -o chart.svg"
    ))
    .exits(0);
    assert!(dir.read("chart.svg").contains("reg, relative to 6.1."));
}

#[test]
fn the_plot_script_draws_every_stored_run() {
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
for run in runs:
    assert axes.get(run.name, " clock") in draw(run), run
kernels = root / "results/recorded/kernels"
assert "relative to 6.1." in draw(kernels, "--ratio")
assert "share of calls" in draw(root / "results/recorded/io-uring", "--cdf", "1M")
paper = draw(kernels, "--paper", out="out.pdf")
assert "/FontFile2" in paper and "/Type3" not in paper and "/MediaBox [ 0 0 239.76 " in paper
print(len(runs))
"#;
    let done = Done::of(dir.command("python3").args(["-B", "-c", script, ROOT])).exits(0);
    assert!(done.out.trim().parse::<u32>().unwrap() >= 30);
}
