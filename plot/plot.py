#!/usr/bin/env python3
# /// script
# requires-python = ">=3.10"
# dependencies = ["matplotlib>=3.6"]
# ///
"""Draw mrbench's runs for papers and slides: costs, ratios or distributions. Copy it, and change it."""

import csv
import math
import sys
from argparse import ArgumentParser, BooleanOptionalAction, Namespace
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from itertools import accumulate
from pathlib import Path
from tempfile import TemporaryDirectory

from matplotlib import rc
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter

Row = dict[str, str]
Points = list[tuple[float, float]]
# Okabe and Ito's palette, safe for colour-blind readers. Markers go with it, for print in grey.
COLOURS = ["#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000"]
MARKERS, DASHES = "os^Dv<>", ["-", "--", ":", "-.", (0, (7, 2)), (0, (4, 1, 1, 1, 1, 1))]
CELL = ["workload", "mode", "size_bytes", "offset", "threads", "held", "op"]
STATISTICS = ["mean_ns", "median_ns", "min_ns", "p99_ns"]
AXES = {"size_bytes": "size", "threads": "threads", "held": "regions held", "elapsed_ns": "elapsed"}
SHADING = "minimum to 99th percentile"
MOST_SHADED = 3  # The shading of more lines would hide them.


@dataclass
class Run:
    name: str
    folder: Path
    rows: list[Row]


@cache
def read(file: Path, *needed: str) -> list[Row]:
    reader = csv.DictReader(file.read_text(encoding="utf-8-sig").splitlines(), restval="")
    if missing := [name for name in needed if name not in (reader.fieldnames or [])]:
        raise ValueError(f"{file} lacks {', '.join(missing)}; mrbench report reads looser files")
    return list(reader)


def find(path: Path) -> Iterator[Run]:
    """A summary.csv, a run folder, or every run below a folder, but for a run's own later parts."""
    files = [path] if not path.is_dir() else sorted(path.rglob("summary.csv"))
    later = [file for file in files if file.match("boot-*/*") or file.match("repeats/*/*")]
    for file in [file for file in files if file not in later] or files:
        rows = read(file, *CELL, "device", "kernel", "clock", "status", *STATISTICS)
        name = file.resolve().parent.name if file.name == "summary.csv" else file.name
        yield Run(name, file.parent, [row for row in rows if row["status"] in ("ok", "failed")])


def recorded(run: Run, key: str) -> str | None:
    record = run.folder / "environment.csv"
    rows = read(record, "key", "value") if record.exists() else []
    return next((row["value"] for row in rows if row["key"] == key), None)


def combined(runs: list[Run]) -> Iterator[Run]:
    """The runs of one command as one, with the lowest of each figure. Single calls are the first run's."""
    groups = defaultdict(list)
    for number, run in enumerate(runs):
        groups[run.folder.parent, recorded(run, "series") or number].append(run)
    for group in groups.values():
        cells = defaultdict(list)
        for row in (row for run in group for row in run.rows):
            cells[tuple(row[key] for key in CELL)].append(row)
        first = group[0]
        name = recorded(first, "label") or (first.folder.resolve().parent.name if group[1:] else first.name)
        yield Run(name, first.folder, list(map(lowest, cells.values())) if group[1:] else first.rows)


def lowest(rows: list[Row]) -> Row:
    if lacking := [row for row in rows if row["status"] != "ok" or not all(row[key] for key in STATISTICS)]:
        return lacking[0]
    return rows[0] | {key: str(min(float(row[key]) for row in rows)) for key in STATISTICS}


def axis_of(rows: list[Row]) -> str:
    """What the workload varies: threads or regions at one size, else size."""
    sizes = {row["size_bytes"] for row in rows}
    varied = (
        key for key in ("threads", "held") if len({(r["size_bytes"], r[key]) for r in rows}) > len(sizes)
    )
    return next(varied, "size_bytes")


def figure_of(row: Row, key: str) -> float:
    """NaN, which leaves a gap in the line, where nothing was measured."""
    if row.get("status") == "failed" or not row[key]:
        return math.nan
    return float(row[key]) or math.nan


def size_label(size: float) -> str:
    power = min(int(math.log2(max(size, 1))) // 10, 4)
    return f"{size / 1024**power:.4g} {['B', 'KiB', 'MiB', 'GiB', 'TiB'][power]}"


def cost_label(ns: float, counted: bool) -> str:
    power = min(int(math.log10(max(ns, 1)) + 1e-9) // 3, 3)
    return (
        f"{ns / 1000**power:.3g}" + (["", "k", "M", "G"] if counted else [" ns", " µs", " ms", " s"])[power]
    )


def points(run: Run, rows: list[Row], base: Run, x: str, args: Namespace) -> Points:
    """One line's. `rows` are of one mode and op."""
    first = rows[0]
    if args.cdf:
        samples = read(run.folder / "samples.csv", *CELL, "ns")
        own = [row for row in samples if all(row[key] == first[key] for key in CELL)]
        calls = sorted((float(row["ns"]), float(row.get("weight", 1))) for row in own)
        below = list(accumulate(weight for _, weight in calls))
        return [(ns, weight / below[-1]) for (ns, _), weight in zip(calls, below, strict=True)]
    if x == "elapsed_ns":
        windows = read(run.folder / "timeline.csv", "mode", "size_bytes", x)
        own = [row for row in windows if all(row[key] == first[key] for key in ("mode", "size_bytes"))]
        return [(float(row[x]), figure_of(row, f"{first['op']}_median_ns")) for row in own]
    if args.ratio:
        # Two runs of one offset each are matched whatever those offsets are.
        one_each = all(len({row["offset"] for row in side.rows}) == 1 for side in (base, run))
        keys = [key for key in CELL if not (key == "offset" and one_each)]
        before = {tuple(row[key] for key in keys): figure_of(row, args.column) for row in base.rows}
        divisors = [before.get(tuple(row[key] for key in keys), math.nan) for row in rows]
        return [(float(r[x]), figure_of(r, args.column) / by) for r, by in zip(rows, divisors, strict=True)]
    return [(float(row[x]), figure_of(row, args.column)) for row in rows]


def lines_of(rows: list[Row], x: str) -> dict[str, list[Row]]:
    """One op's rows, under a name for each line: the mode, and whatever else varies besides x."""
    varied = [key for key in CELL[2:6] if key != x and len({row[key] for row in rows}) > 1]
    if "offset" not in varied and any(row["offset"] != "0" for row in rows):
        varied.append("offset")
    lines = defaultdict(list)
    for row in sorted(rows, key=lambda row: float(row.get(x, 0))):
        # One region for each thread, as startup has, goes without saying.
        is_usual = x == "threads" and row["held"] == row["threads"]
        keys = [key for key in varied if not (key == "held" and is_usual)]
        parts = (size_label(int(row[key])) if key == "size_bytes" else f"{key} {row[key]}" for key in keys)
        lines[", ".join([row["mode"], *parts])].append(row)
    return lines


def draw_lines(axes: Axes, runs: list[Run], op: str, x: str, modes: list[str], args: Namespace) -> None:
    """Colour and marker are the mode. Dashes tell runs and offsets apart or, with one of each, modes."""
    drawn = runs[1:] if args.ratio else runs
    by_run = [lines_of([row for row in run.rows if row["op"] == op], x) for run in drawn]
    all_lines = [
        (run.name, name, rows) for run, own in zip(drawn, by_run, strict=True) for name, rows in own.items()
    ]
    variants = list(dict.fromkeys((run, name.partition(", ")[2]) for run, name, _ in all_lines))
    is_shaded = len(all_lines) <= MOST_SHADED if args.shading is None else args.shading
    for run, lines in zip(drawn, by_run, strict=True):
        for number, (name, rows) in enumerate(lines.items()):
            pen = modes.index(rows[0]["mode"]) % len(COLOURS)
            place = variants.index((run.name, name.partition(", ")[2]))
            dash = DASHES[(place if len(variants) > 1 else number) % len(DASHES)]
            name += f", {run.name}" if len(runs) > 1 else ""
            xs, ys = zip(*points(run, rows, runs[0], x, args) or [(math.nan, math.nan)], strict=True)
            (line,) = axes.plot(xs, ys, linestyle=dash, color=COLOURS[pen], marker=MARKERS[pen], label=name)
            line.set(markevery=math.ceil(len(xs) / 16), fillstyle="none" if place else "full")
            if args.cdf or x == "elapsed_ns":
                continue
            if is_shaded and not args.ratio:
                low, high = ([figure_of(row, key) for row in rows] for key in ("min_ns", "p99_ns"))
                axes.fill_between(xs, low, high, color=COLOURS[pen], alpha=0.15, linewidth=0)
            if failed := [float(row[x]) for row in rows if row["status"] == "failed"]:
                top, along = [0.97 - 0.03 * pen] * len(failed), axes.get_xaxis_transform()
                axes.plot(failed, top, "x", color=COLOURS[pen], transform=along, label=f"{name}: failed")


def label_axes(axes: Axes, rows: list[Row], x: str, args: Namespace) -> None:
    counted = rows[0]["clock"] == "counted"
    cost = FuncFormatter(lambda ns, _: cost_label(ns, counted))
    quantity = "instructions" if counted else "time"
    statistic = "median" if x == "elapsed_ns" else args.column.removesuffix("_ns")
    if args.cdf:
        axes.set(xlabel=f"{quantity} at {size_label(args.cdf)}", ylabel="share of calls", xscale="log")
    elif args.ratio:
        axes.set(xlabel=AXES[x], ylabel=f"ratio of {statistic} {quantity}")
        axes.axhline(1, color="grey", linewidth=0.7)
    else:
        span = (
            "for the whole buffer" if rows[0]["workload"].startswith(("threads", "startup")) else "per call"
        )
        axes.set(xlabel=AXES[x], ylabel=f"{statistic} {quantity} {span}", yscale="log")
    if not args.ratio:
        axis = axes.xaxis if args.cdf else axes.yaxis
        low, high = axis.get_view_interval()
        axis.set_major_formatter(cost)
        axis.set_minor_locator(LogLocator(subs=(2, 5) if high > 4 * low else (1.2, 1.5, 2, 3, 4, 5, 6, 8)))
        axis.set_minor_formatter(cost if high < 50 * low else NullFormatter())
    if args.cdf:
        return
    values = sorted({int(row[x]) for row in rows if x in row})
    if x == "elapsed_ns":
        axes.xaxis.set_major_formatter(cost)
        return
    axes.set_xscale("symlog" if x == "held" else "log")
    if x == "held":
        axes.set_xlim(values[0] - 0.3, values[-1] * 1.3 + 0.3)
    ticks = values[::-1][:: math.ceil(len(values) / (4 if args.paper else 7))]
    axes.set_xticks(ticks, [size_label(tick) if x == "size_bytes" else str(tick) for tick in ticks])
    axes.set_xticks([], minor=True)


def draw_ceilings(axes: Axes, runs: list[Run], op: str, modes: list[str]) -> None:
    for run in runs:
        for row in (row for row in run.rows if row["op"] == op and row["status"] == "ok"):
            name = f"{row['mode']}, {run.name}" if len(runs) > 1 else row["mode"]
            axes.barh(
                name, int(row["size_bytes"]) / 2**20, color=COLOURS[modes.index(row["mode"]) % len(COLOURS)]
            )
    axes.set(xlabel="the most that could be registered, MiB")


def is_wanted(row: Row, args: Namespace) -> bool:
    size = int(row["size_bytes"])
    in_sizes = not args.sizes or any(low <= size <= high for low, high in args.sizes)
    return in_sizes and args.cdf in (None, size) and (not args.modes or row["mode"] in args.modes.split(","))


def choose(runs: list[Run], args: Namespace) -> list[Run]:
    """Each run with the rows that are to be drawn, and a name of its own."""
    workloads = list(dict.fromkeys(row["workload"] for run in runs for row in run.rows))
    if not workloads:
        raise ValueError("there is no summary.csv with measurements there")
    modes = {row["mode"] for run in runs for row in run.rows}
    if unknown := set(args.modes.split(",") if args.modes else []) - modes:
        raise ValueError(f"no run has the mode {min(unknown)}; there are: {', '.join(sorted(modes))}")
    workload, names = args.workload or workloads[0], [run.name for run in runs]
    if args.names and len(args.names) != len(runs):
        raise ValueError(f"give --names one name for each of these runs: {', '.join(names)}")
    names = args.names or names
    chosen = []
    for number, (run, name) in enumerate(zip(runs, names, strict=True), 1):
        rows = [row for row in run.rows if row["workload"] == workload]
        rows = [row for row in rows if is_wanted(row, args)]
        if not any(row["status"] == "ok" for row in rows):
            lacking = workload + (" at those sizes and modes" if args.cdf or args.sizes or args.modes else "")
            raise ValueError(f"{run.folder} has no figure of {lacking}; there are: {', '.join(workloads)}")
        chosen.append(Run(name + (f" ({number})" if names.count(name) > 1 else ""), run.folder, rows))
    return chosen


def source(row: Row) -> str:
    profiled = ", profiled" if "profiled" in row.get("note", "") else ""
    return f"{row['device']}, kernel {row['kernel']}, {row['clock']} clock{profiled}"


def add_legend(figure: Figure, strip: Axes) -> None:
    """Name every line, in as many columns as fit."""
    strip.set_axis_off()
    keys = {
        name: line
        for axes in figure.axes
        for line, name in zip(*axes.get_legend_handles_labels(), strict=True)
    }
    if any(axes.collections for axes in figure.axes):
        keys[SHADING] = Patch(color="grey", alpha=0.3, linewidth=0)
    for columns in range(min(len(keys), 4), 0, -1):
        legend = strip.legend(
            list(keys.values()),
            list(keys),
            loc="upper center",
            ncols=columns,
            fontsize="small",
            frameon=False,
            handlelength=3,
        )
        if legend.get_window_extent().width < 0.82 * figure.bbox.width:
            break


def draw(runs: list[Run], args: Namespace) -> Figure:
    rows = [row for run in runs for row in run.rows]
    workload = rows[0]["workload"]
    if len(clocks := {row["clock"] for row in rows}) > 1:
        raise ValueError(f"the clocks {' and '.join(sorted(clocks))} cannot share an axis; draw them apart")
    if args.ratio and (len(runs) < 2 or workload == "ceiling"):
        raise ValueError("--ratio takes two runs or more, of a workload that times calls")
    x, ops = axis_of(rows), list(dict.fromkeys(row["op"] for row in rows))
    if args.cdf:
        x = "size_bytes"
    elif (
        workload == "churn" and not args.ratio and all((run.folder / "timeline.csv").exists() for run in runs)
    ):
        x, ops = "elapsed_ns", ["reg", "dereg"]
    if args.op and args.op not in ops:
        raise ValueError(f"--op is one of {', '.join(ops)}")
    ops = [args.op] if args.op else ops
    modes = list(dict.fromkeys(["plain", "odp", "contiguous", *(row["mode"] for row in rows)]))
    across = 1 if args.paper else min(len(ops), 2)
    down = math.ceil(len(ops) / across)
    figure = Figure(
        figsize=(3.33, 2.4 * down) if args.paper else (5.5 * across + 1, 4 * down), layout="constrained"
    )
    grid = figure.add_gridspec(down + 1, across, height_ratios=[1] * down + [0.001])
    sizes = {int(row["size_bytes"]) for row in rows}
    at = f" at {size_label(*sizes)}" if len(sizes) == 1 and x != "size_bytes" else ""
    for place, op in enumerate(ops):
        axes = figure.add_subplot(grid[divmod(place, across)], title=f"{workload}: {op}{at}")
        if workload == "ceiling":
            draw_ceilings(axes, runs, op, modes)
        else:
            draw_lines(axes, runs, op, x, modes, args)
            label_axes(axes, [row for row in rows if row["op"] == op], x, args)
            axes.grid(alpha=0.3)
    add_legend(figure, figure.add_subplot(grid[down, :]))
    sources = dict.fromkeys(map(source, rows))
    provenance = "\n".join([*sources, *([f"relative to {runs[0].name}"] if args.ratio else [])])
    if args.paper or args.title:
        figure.supxlabel(provenance, fontsize="small")
    else:
        figure.suptitle(provenance, fontsize="small")
    if args.title:
        figure.suptitle(args.title)
    # The legend and the headings get height of their own, so that they take none from the curves.
    texts = [*figure.texts, *filter(None, [figure.axes[-1].get_legend()])]
    extra = sum(text.get_window_extent().height for text in texts) / figure.dpi
    figure.set_figheight(figure.get_figheight() + extra)
    return figure


def size(text: str) -> int:
    number = text.upper().removesuffix("B").removesuffix("I")
    return int(float(number.rstrip("KMGT")) * (1 << 10 * ("KMGT".find(number[-1:] or " ") + 1)))


def size_ranges(text: str) -> list[tuple[int, int]]:
    return [(size(part.split("..")[0]), size(part.split("..")[-1])) for part in text.split(",")]


def main() -> int:
    parser = ArgumentParser(description=__doc__)
    parser.add_argument(
        "runs", nargs="+", type=Path, help="run folders, folders of runs, or summary.csv files"
    )
    parser.add_argument(
        "-o", "--out", type=Path, help="a .png, .svg or .pdf file (default: plot.png or .pdf)"
    )
    parser.add_argument("--workload", help="which to draw (default: the first)")
    parser.add_argument("--op", help="draw only this call, such as reg")
    parser.add_argument("--modes", help="draw only these modes, such as plain,odp")
    parser.add_argument("-s", "--sizes", type=size_ranges, help="draw only these, such as 4K,1M or 4K..16M")
    parser.add_argument(
        "--names",
        type=lambda text: text.split(","),
        help="what the legend calls the runs, such as before,after",
    )
    parser.add_argument(
        "--shading",
        action=BooleanOptionalAction,
        help=f"shade from the {SHADING} (default: up to {MOST_SHADED} lines)",
    )
    parser.add_argument("--title", help="a heading; the device and clock then go in a caption")
    parser.add_argument(
        "--mean",
        dest="column",
        action="store_const",
        const="mean_ns",
        default="median_ns",
        help="draw the mean in place of the median",
    )
    kind = parser.add_mutually_exclusive_group()
    kind.add_argument("--ratio", action="store_true", help="draw each later run over the first")
    kind.add_argument("--cdf", type=size, metavar="SIZE", help="draw how single calls spread at this size")
    parser.add_argument(
        "--paper", action="store_true", help="one column wide, with TrueType fonts, for greyscale"
    )
    args = parser.parse_args()
    rc("font", size=7 if args.paper else 10)
    rc("lines", linewidth=0.9 if args.paper else 1.5, markersize=3 if args.paper else 4)
    rc("pdf", fonttype=42)  # TrueType, which publishers ask for.
    rc("text", parse_math=False)  # A dollar sign in a name is only a dollar sign.
    try:
        figure = draw(choose([run for path in args.runs for run in combined(list(find(path)))], args), args)
        out = args.out or Path("plot.pdf" if args.paper else "plot.png")
        with TemporaryDirectory(dir=out.parent) as drafts:  # A full disk must not spoil an earlier figure.
            figure.savefig(Path(drafts, out.name), dpi=300 if args.paper else 130)
            for draft in Path(drafts).iterdir():
                draft.replace(out.with_name(draft.name))
    except (OSError, ValueError, csv.Error) as error:
        print(f"error: {error}", file=sys.stderr)
        return 2
    return 0


if __name__ == "__main__":
    sys.exit(main())
