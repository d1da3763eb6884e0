//! From stored runs to a figure, a table and a mail, with nothing edited by hand.

use crate::common::*;
use itertools::Itertools;

/// The folders `before` and `after`, each with three boots of a host of its own. `after` has `factor` times the cost.
fn three_boots(factor: f64) -> Scratch {
    let (dir, sweeps) = (Scratch::new(), sweeps());
    for (at, run) in sweeps.iter().enumerate().take(6) {
        let (side, factor) = if at < 3 {
            ("before", 1.0)
        } else {
            ("after", factor)
        };
        let to = format!("{side}/day{at}");
        dir.copy_run(run, &to, |row| scale(row, EVERY_CALL, factor));
        for key in ["host", "firmware"] {
            dir.set_fact(&to, key, format!("{side}-{key}"));
        }
        dir.set_fact(&to, "boot_id", at);
    }
    dir
}

/// The first block of code in this language after the heading.
fn block(heading: &str, language: &str) -> String {
    let page = std::fs::read_to_string(format!("{ROOT}/docs/figures.md")).unwrap();
    let rest = page.split_once(heading).unwrap().1;
    let code = rest.split_once(&format!("```{language}\n")).unwrap().1;
    code.split_once("```").unwrap().0.into()
}

/// Runs Python, in which `draw("ARGS")` runs plot.py and returns its figure.
fn python(dir: &Scratch, script: &str) -> Done {
    let opening = r#"
import shlex, sys
sys.path.insert(0, sys.argv[1] + "/plot")
import plot
drawn, real = [], plot.draw
plot.draw = lambda *given: drawn.append(real(*given)) or drawn[-1]
def draw(line):
    sys.argv = ["plot.py", *shlex.split(line)]
    assert plot.main() == 0, line
    return drawn[-1]
"#;
    let script = format!("{opening}{script}");
    Done::of(
        dir.beside_mrbench("python3")
            .args(["-B", "-c", &script, ROOT]),
    )
    .exits(0)
}

/// The cells of the first table of a Markdown file.
fn first_table(text: &str) -> Vec<Vec<&str>> {
    let lines = text.lines().skip_while(|line| !line.starts_with('|'));
    let lines = lines.take_while(|line| line.starts_with('|'));
    lines
        .map(|line| line.trim_matches('|').split('|').map(str::trim).collect())
        .collect()
}

#[test]
fn the_manuals_commands_make_a_figure_a_table_and_a_mail() {
    let dir = three_boots(1.3);
    std::os::unix::fs::symlink(format!("{ROOT}/plot"), dir.path("plot")).unwrap();
    let script = block("## For a paper or a patch", "sh");
    Done::of(dir.beside_mrbench("sh").args(["-c", &script]))
        .prints("native clock, host after-host, firmware after-firmware");
    let figure =
        String::from_utf8_lossy(&std::fs::read(dir.path("ratio.pdf")).unwrap()).into_owned();
    assert!(figure.contains("/Subject (io_uring, kernel "));
    assert!(
        dir.read("table.tex")
            .contains("size & before & after & ratio")
    );
    let mail = dir.read("mail.txt").split_whitespace().join(" ");
    for text in [
        "regression (threshold 5%), 3 boots against 3",
        "3 boots, whose figures in the table",
        "largest change in time is in plain reg, 1 GiB: +",
    ] {
        assert!(mail.contains(text), "{mail}");
    }
}

#[test]
fn the_figure_and_the_table_have_the_ratios_that_are_judged() {
    let dir = three_boots(1.3);
    let csv = dir
        .mrbench("compare before after --modes plain --ops reg --format csv")
        .exits(1);
    dir.write("judged.csv", &csv.out);
    let judged = dir
        .table("judged.csv")
        .iter()
        .map(|row| number(row, "ratio"))
        .collect_vec();
    let drawn = python(
        &dir,
        r#"
axes = draw("before after --ratio --op reg --modes plain --names old,new").axes[0]
(line,) = [line for line in axes.lines if line.get_label().startswith("plain")]
assert line.get_label() == "plain, new"
print(*line.get_ydata())"#,
    );
    dir.mrbench("report before after --out t.md").exits(0);
    let text = dir.read("t.md");
    let text = &text[text.find("call reg in plain mode").unwrap()..];
    assert!(text.contains("host before-host") && text.contains("Not a NIC's"));
    let table = first_table(text);
    let written = table[2..].iter().map(|row| row[3]);
    for (judged, shown) in judged
        .iter()
        .zip_eq(drawn.out.split_whitespace().zip_eq(written))
    {
        assert!(
            [shown.0, shown.1]
                .iter()
                .all(|it| (it.parse::<f64>().unwrap() - judged).abs() < 0.001),
            "{judged} {shown:?}"
        );
    }
    dir.mrbench("report before after --out page.html").exits(0);
    assert!(dir.read("page.html").contains("firmware after-firmware"));
}

#[test]
fn a_figure_for_a_paper_needs_no_editing() {
    let dir = three_boots(1.0);
    dir.copy_run(&sweeps()[0], "nic", |row| {
        row.insert("device".into(), "mlx5_0".into());
        row.insert("stalled".into(), (row["size_bytes"] == "4096").to_string());
        let waited = if row["size_bytes"] == "8192" {
            "9"
        } else {
            "0"
        };
        row.insert("queued_percent".into(), waited.into());
        row.insert("best_round_queued_percent".into(), "0".into());
    });
    dir.set_fact("nic", "device_kind", "nic");
    python(&dir, r#"
texts = lambda figure: [text.get_text() for text in figure.texts] + [axes.get_title() for axes in figure.axes if axes.get_title()]
figure = draw("nic --paper --op reg --modes plain --best-round -s 2..1G")
(axes,) = figure.axes
assert texts(figure) == [] and axes.get_legend() and axes.get_ylabel().startswith("reg: best round time")
line, rings = axes.lines
assert line.get_markevery() is None and len(line.get_xdata()) == 30 and list(rings.get_xdata()) == [4096, 8192]
assert [axes.get_xticks()[at] for at in (0, -1)] == [2, 2**30]
assert texts(draw("nic --paper --trimmed-mean --title Ours")) == ["Ours"]
assert texts(draw("before --paper")) == ["io_uring, native clock: not a NIC's figures"]"#)
    .prints("mlx5_0, kernel ");
}

#[test]
fn one_summary_is_drawn_without_mrbench_as_any_spreadsheet_saved_it() {
    let dir = three_boots(1.0);
    python(&dir, r#"
import csv, os, re
os.environ["PATH"] = ""
points = lambda name: [line.get_xydata().tolist() for line in draw(name).axes[0].lines]
rows = list(csv.reader(open("before/day0/summary.csv")))
german = lambda text: f"{float(text):,.1f}".removesuffix(".0").translate({44: 46, 46: 44}) if re.fullmatch(r"\d+(\.\d)?", text) else text.replace("true", "WAHR")
for name, delimiter, encoding, edit in [("tabs.csv", "\t", "utf-16", str), ("german.csv", ";", "cp1252", german)]:
    with open(name, "w", encoding=encoding) as file:
        csv.writer(file, delimiter=delimiter).writerows([map(edit, row) for row in rows])
    assert points(name) == points("before/day0"), name
sys.argv = ["plot.py", "before"]
assert plot.main() == 2"#)
    .says("put mrbench on the PATH");
}

#[test]
fn a_mode_has_one_colour_in_all_three_plotters() {
    let dir = Scratch::new();
    let help = dir.mrbench("sweep --help").out;
    let listed = help
        .split_once("Possible values:\n")
        .unwrap()
        .1
        .lines()
        .take_while(|it| !it.trim().is_empty());
    let listed = listed
        .map(|line| {
            line.trim_start_matches([' ', '-'])
                .split(':')
                .next()
                .unwrap()
        })
        .join(" ");
    python(&dir, &format!("assert plot.MODES == '{listed}'.split()"));
    python(
        &dir,
        "assert len(set(plot.COLOURS)) == len(set(plot.MARKERS)) > len(plot.MODES)",
    );
    let script = format!("{ROOT}/plot/plot.gp");
    assert!(
        std::fs::read_to_string(&script)
            .unwrap()
            .contains(&format!("\"{listed}\""))
    );
    for (mode, colour, decimal) in [
        ("contiguous", "#009E73", "0, 158, 115"),
        ("gpu", "#CC6677", "204, 102, 119"),
        ("cached", "#6699CC", "102, 153, 204"),
    ] {
        dir.copy_run(&sweeps()[0], mode, |row| {
            match row["mode"] == "contiguous" && row["workload"] == "sweep" {
                true => drop(row.insert("mode".into(), mode.into())),
                false => row.clear(),
            }
        });
        dir.mrbench(&format!("report {mode} --out own.svg"))
            .exits(0);
        python(
            &dir,
            &format!("assert draw('{mode}').axes[0].lines[0].get_color() == '{colour}'"),
        );
        Done::of(
            dir.command("gnuplot")
                .args(["-c", &script, mode, "gnuplot.svg"]),
        )
        .exits(0);
        assert!(
            dir.read("own.svg").contains(colour) && dir.read("gnuplot.svg").contains(decimal),
            "{mode}"
        );
    }
}

#[test]
fn the_manuals_pandas_gives_the_same_table() {
    let dir = Scratch::new();
    dir.mrbench("sweep -q -d io_uring -s 4K..64K --rounds 2 -n 20 -o run")
        .exits(0);
    dir.mrbench("report run --out t.md").exits(0);
    let lines = block("## A table", "python");
    assert_eq!(lines.lines().count(), 5);
    let all = "all = pd.read_csv('run/summary.csv')\nassert len(all[~all.stalled]) > 0\nprint('---', *table.values.flat)";
    let done = Done::of(dir.command("python3").args(["-c", &(lines + all)])).exits(0);
    let text = dir.read("t.md");
    let table = first_table(&text);
    assert_eq!(table[0], ["size", "plain", "contiguous"]);
    let written = table[2..]
        .iter()
        .flat_map(|row| [row[2], row[1]])
        .flat_map(|cell| cell.split(['(', '–']));
    let figures = done.out.rsplit_once("---").unwrap().1.split_whitespace();
    for (written, figure) in written.zip_eq(figures) {
        let [written, figure] =
            [written.trim_matches([' ', ')']), figure].map(|it| it.parse::<f64>().unwrap());
        assert!(
            (written / figure - 1.0).abs() < 0.0051,
            "{written} {figure}"
        );
    }
}

#[test]
fn the_latex_compiles_by_itself_and_as_an_input_whatever_the_names() {
    let dir = three_boots(1.0);
    dir.set_fact(
        "after/day3",
        "label",
        "[a]_b & 100% #1 $x^2$ {~} \\input{x} <é|ж> -- *`",
    );
    dir.mrbench("report before after --out two.tex").exits(0);
    dir.mrbench("report after --out one.tex").exits(0);
    dir.write("paper.tex", "\\documentclass{article}\\begin{document}\\input{one}\\input{two}The end.\\typeout{went on}\\end{document}");
    let compile = |name| {
        Done::of(
            dir.command("pdflatex")
                .args(["-interaction=nonstopmode", "-halt-on-error", name]),
        )
        .exits(0)
    };
    dir.mrbench(&format!(
        "report {ROOT}/results/recorded/kernels {ROOT}/results/recorded/explain --out wide.tex"
    ))
    .exits(0);
    assert!(!compile("wide").out.contains("Overfull \\hbox"));
    let alone = compile("one").prints("Output written on one.pdf");
    assert!(
        !alone.out.contains("Overfull \\hbox") && !alone.out.contains("too large"),
        "{}",
        alone.out
    );
    compile("paper").prints("went on");
}

#[test]
fn a_report_shows_a_measured_figure_and_leaves_ucx_to_advise() {
    let dir = Scratch::new();
    let slow_at_the_top = Synthetic {
        factor: |size| if size == 1 << 30 { 1.2 } else { 1.0 },
        noise: 0.0,
        ..Synthetic::default()
    };
    slow_at_the_top.write(&dir, "run");
    let advice = dir.mrbench("advise run --size 1G --format json").json();
    assert_eq!(
        advice["advice"][0]["projection"]["plain_ns"],
        dir.median("run", "mode=plain op=reg size_bytes=1073741824")
    );
    dir.mrbench("advise run").prints("UCX_IB_MEM_REG_GROWTH");
    dir.mrbench("report run run").exits(0);
    assert!(!dir.read("report.html").contains("UCX"));
}

#[test]
fn a_mail_answers_the_reviewer_and_its_command_gives_the_same_verdict() {
    let dir = Scratch::new();
    let recorded = runs_in(&format!("{ROOT}/results/recorded/kernels"));
    for (side, boot) in itertools::iproduct!(["old", "new"], 1..=2) {
        let run = format!("{side}/{boot}");
        dir.copy_run(&recorded[0], &run, |row| {
            match (side, &*row["mode"], &*row["op"]) {
                ("new", "plain", "reg") => scale(row, EVERY_CALL, 1.023),
                ("new", "contiguous", "dereg") if number(row, "size_bytes") < 1e5 => {
                    scale(row, EVERY_CALL, 1.1)
                }
                _ => {}
            }
        });
        let config = if side == "old" {
            "CMA MEMCG"
        } else {
            "DEBUG_VM MEMCG"
        };
        let compiler = format!("gcc-{side}");
        for (key, value) in [
            ("boot_id", &*run),
            ("kernel_config", config),
            ("kernel_compiler", &compiler),
            ("qemu", "9.1.0"),
            ("ipc_lock", &(side == "old").to_string()),
        ] {
            dir.set_fact(&run, key, value);
        }
    }
    let mail = |flags: &str, code| {
        dir.mrbench(&format!("compare old new --format mail {flags}"))
            .exits(code)
            .fits(72)
            .out
    };
    let usual = mail("", 1).split_whitespace().join(" ");
    for text in [
        "largest change in instructions is in plain reg, 1 GiB: +",
        "instructions (+2.3%), which is under the threshold",
        "after: 2 boots, whose figures in the table agree within 0%",
        "kernel compiler before: gcc-old; after: gcc-new",
        "set only before: CMA; set only after: DEBUG_VM",
        "QEMU: 9.1.0",
        "only NEW was measured without CAP_IPC_LOCK",
    ] {
        assert!(usual.contains(text), "no '{text}' in {usual}");
    }
    dir.mrbench("compare old new").prints("under the threshold");
    for (flags, code) in [
        ("--ops reg", 0),
        ("--ops reg --threshold 2 --strict", 1),
        ("--modes contiguous -s 1M..1G --offset 0", 0),
    ] {
        let first = mail(flags, code);
        let command = first.split_once("Judged with:\n").unwrap().1.trim_end();
        let again = Done::of(
            dir.beside_mrbench("sh")
                .args(["-c", &format!("{command} --format mail")]),
        );
        assert_eq!(again.exits(code).out, first);
    }
}

#[test]
fn a_sentence_claims_no_size_that_stayed_as_it_was() {
    let dir = Scratch::new();
    dir.copy_run(&sweeps()[0], "base", |_| {});
    dir.copy_run(&sweeps()[0], "new", |row| {
        if number(row, "size_bytes") >= 65536.0 {
            scale(row, EVERY_CALL, 1.3)
        }
    });
    dir.mrbench("compare base new --format mail")
        .exits(1)
        .prints("plain reg, 64 KiB to 1 GiB: 30% slower");
}

#[test]
fn a_table_of_ceilings_has_the_sizes_reached() {
    let dir = Scratch::with_released_runs();
    dir.mrbench("report ceiling ceiling-half --out t.md")
        .exits(0);
    assert_eq!(first_table(&dir.read("t.md"))[2], ["16.0", "8.00", "0.500"]);
}
