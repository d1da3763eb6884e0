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
        "throughput",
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
