#!/usr/bin/env python3
# /// script
# requires-python = ">=3.10"
# dependencies = ["matplotlib>=3.6"]
# ///
"""Draw mrbench's runs for papers and slides: costs, ratios or distributions. Copy it, and change it."""

import csv
import math
import re
import shutil
import subprocess
import sys
import textwrap
from argparse import ArgumentParser, BooleanOptionalAction, Namespace
from collections import defaultdict
from dataclasses import dataclass
from functools import cache
from itertools import accumulate, product
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from matplotlib import rc
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter

Row = dict[str, str]
Points = list[tuple[float, float]]
# Okabe and Ito's palette and some of Tol's, safe for colour-blind readers. Each colour has its own marker.
COLOURS = ["#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000"]
COLOURS += ["#332288", "#999933", "#882255", "#44AA99", "#CC6677"]
COLOURS += ["#117733", "#AA4499", "#661100", "#6699CC", "#DDCC77"]
# The modes take their colours in this order, as in mrbench's own charts.
MODES = ["plain", "odp", "contiguous", "natural", "scattered", "thp-64k", "hugetlb-2m", "hugetlb-1g", "shm"]
MODES += ["shm-huge", "file", "gpu", "odp-prefetch", "odp-implicit", "gpu+dmabuf", "cached"]
MARKERS, DASHES = "os^Dv<>pPh*XdH812", ["-", "--", ":", "-.", (0, (7, 2)), (0, (4, 1, 1, 1, 1, 1))]
CELL = ["workload", "mode", "size_bytes", "offset", "threads", "held", "op"]
STATISTICS = ["mean_ns", "median_ns", "min_ns", "p99_ns"]
AXES = {"size_bytes": "size", "threads": "threads", "held": "regions held", "elapsed_ns": "elapsed"}
SHADING = "minimum to 99th percentile"
CLEANING = "mrbench report FILE --out clean.csv reads looser files"
DISTURBED = "stalled, or waited for a CPU"
TELLING = ["host", "board", "firmware"]  # These tell two devices of one name apart.
CORNERS: list[Any] = ["upper left", "lower right", "upper right", "lower left"]
MOST_SHADED = 3  # The shading of more lines would hide them.


@dataclass
class Run:
    name: str
    folder: Path
    rows: list[Row]


def plain_number(text: str) -> str:
    """mrbench writes one decimal at most, so a mark before three digits is a thousands separator."""
    return re.sub(r"[.,'\s](?=\d{3}([.,'\s]|$))", "", text).replace(",", ".")


@cache
def read(file: Path, *needed: str) -> list[Row]:
    data = file.read_bytes()
    lines = data.decode("utf-16" if data.startswith(b"\xff\xfe") else "utf-8-sig", "replace").splitlines()
    reader = csv.DictReader(lines, restval="", delimiter=max(",;\t", key="".join(lines[:1]).count))
    if missing := [name for name in needed if name not in (reader.fieldnames or [])]:
        raise ValueError(f"{file} lacks {', '.join(missing)}; {CLEANING}")
    numeric = [key for key in reader.fieldnames or [] if key.endswith(("ns", "_bytes", "_percent", "offset"))]
    rows = [row | {key: plain_number(row[key]) for key in numeric} for row in reader]
    if odd := [
        row["size_bytes"] for row in rows if row.get("size_bytes") and not row["size_bytes"].isdigit()
    ]:
        raise ValueError(f"{file} has the size {odd[0]}, which is not a whole number; {CLEANING}")
    return rows


def measured(file: Path) -> list[Row]:
    rows = read(file, *CELL, "device", "kernel", "clock", "status", *STATISTICS)
    return [row for row in rows if row["status"] in ("ok", "failed")]


def sides_in(file: Path) -> list[Run]:
    """A summary.csv, or what mrbench report --out FILE.csv wrote."""
    rows, record = measured(file), file.with_name("environment.csv")
    if rows and "name" in rows[0]:
        sides = defaultdict(list)
        for row in rows:
            sides[row["name"], Path(row["run"])].append(row)
        return [Run(name, folder, own) for (name, folder), own in sides.items()]
    facts = {row["key"]: row["value"] for row in (read(record, "key", "value") if record.exists() else [])}
    name = facts.get("label") or (file.resolve().parent.name if file.name == "summary.csv" else file.name)
    known = {key: facts.get(key, "") for key in [*TELLING, "device_kind"]}
    return [Run(name, file.parent, [known | row for row in rows])]


def sides_at(path: Path) -> list[Run]:
    """mrbench combines the runs of a folder, so that what is drawn is what it judges."""
    files = list(path.rglob("summary.csv")) if path.is_dir() else [path]
    if len(files) == 1:
        return sides_in(files[0])
    if not (mrbench := shutil.which("mrbench")):
        raise ValueError(f"to combine the runs in {path}, put mrbench on the PATH; or name one summary.csv")
    with TemporaryDirectory() as scratch:
        combined = Path(scratch, "rows.csv")
        command = [mrbench, "report", "--combined", "--out", str(combined), "--", str(path)]
        done = subprocess.run(command, capture_output=True, text=True, check=False)
        if done.returncode:
            raise ValueError(done.stderr.removeprefix("error: ").strip())
        return sides_in(combined)


def is_disturbed(row: Row) -> bool:
    """A spreadsheet writes true as TRUE, WAHR or VRAI."""
    waits = (float(row.get(key) or 0) for key in ("queued_percent", "best_round_queued_percent"))
    return row.get("stalled", "").lower().startswith(("t", "w", "v")) or max(waits) > 5


def is_of_a_nic(row: Row) -> bool:
    if row["clock"] != "native":
        return False
    others = ("io_uring", "rxe", "siw", "cuda", "ucx", "libfabric")
    return row["device_kind"].endswith("nic") if row["device_kind"] else not row["device"].startswith(others)


def axis_of(rows: list[Row]) -> str:
    """What the workload varies: threads or regions at one size, else size."""
    sizes = {row["size_bytes"] for row in rows}
    varied = (
        key for key in ("threads", "held") if len({(r["size_bytes"], r[key]) for r in rows}) > len(sizes)
    )
    return next(varied, "size_bytes")


def figure_of(row: Row, key: str) -> float:
    """NaN, which leaves a gap in the line, where nothing was measured."""
    if row.get("status") == "failed" or not row.get(key):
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
        divisors = [figure_of(row, args.column) if row else math.nan for row in partners(run, rows, base)]
        return [(float(r[x]), figure_of(r, args.column) / by) for r, by in zip(rows, divisors, strict=True)]
    return [(float(row[x]), figure_of(row, args.column)) for row in rows]


def partners(run: Run, rows: list[Row], base: Run) -> list[Row]:
    """The first run's row for each of these, or an empty one. Runs of one offset each always match."""
    one_each = all(len({row["offset"] for row in side.rows}) == 1 for side in (base, run))
    keys = [key for key in CELL if not (key == "offset" and one_each)]
    before = {tuple(row[key] for key in keys): row for row in base.rows}
    return [before.get(tuple(row[key] for key in keys), {}) for row in rows]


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
            name += f", {run.name}" if len(drawn if args.paper else runs) > 1 else ""
            xs, ys = zip(*points(run, rows, runs[0], x, args) or [(math.nan, math.nan)], strict=True)
            (line,) = axes.plot(xs, ys, linestyle=dash, color=COLOURS[pen], marker=MARKERS[pen], label=name)
            line.set(fillstyle="none" if place else "full")
            if args.cdf or x == "elapsed_ns":
                line.set(markevery=math.ceil(len(xs) / 16))
                continue
            behind = zip(rows, partners(run, rows, runs[0]) if args.ratio else rows, strict=True)
            if odd := [at for at, both in enumerate(behind) if any(map(is_disturbed, both))]:
                rings = axes.plot([xs[at] for at in odd], [ys[at] for at in odd], "o", label=DISTURBED)
                rings[0].set(color="dimgrey", fillstyle="none", markersize=2 * line.get_markersize(), mew=0.5)
            if is_shaded and not args.ratio:
                low, high = ([figure_of(row, key) for row in rows] for key in ("min_ns", "p99_ns"))
                axes.fill_between(xs, low, high, color=COLOURS[pen], alpha=0.15, linewidth=0)
            if failed := [float(row[x]) for row in rows if row["status"] == "failed"]:
                top, along = [0.97 - 0.03 * pen] * len(failed), axes.get_xaxis_transform()
                axes.plot(failed, top, "x", color=COLOURS[pen], transform=along, label=f"{name}: failed")


def evenly(values: list[int], most: int) -> list[int]:
    """The first and the last of the values, and some between that are evenly spaced on a log axis."""
    steps = next((count for count in range(most - 1, 1, -1) if (len(values) - 1) % count == 0), most - 2)
    places = {math.log(max(value, 0.1)): value for value in values}
    low, step = min(places), (max(places) - min(places)) / steps
    nearest = [min((abs(place - low - at * step), place) for place in places) for at in range(steps + 1)]
    return sorted({places[place] for distance, place in nearest if distance <= step / 4})


def label_axes(axes: Axes, rows: list[Row], x: str, args: Namespace) -> None:
    counted = rows[0]["clock"] == "counted"
    cost = FuncFormatter(lambda ns, _: cost_label(ns, counted))
    quantity = "instructions" if counted else "time"
    statistic = "median" if x == "elapsed_ns" else args.column.removesuffix("_ns").replace("_", " ")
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
    ticks = evenly(values, 5 if args.paper else 7)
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
        if not any(row.get(args.column) for row in rows):
            raise ValueError(f"{run.folder} has no {args.column}; draw the median, or measure it again")
        chosen.append(Run(name + (f" ({number})" if names.count(name) > 1 else ""), run.folder, rows))
    return chosen


def sources(rows: list[Row]) -> list[str]:
    """A line for each device, kernel and clock, with whatever else tells the sides apart."""
    unlike = [key for key in TELLING if len({row[key] for row in rows} - {""}) > 1]

    def source(row: Row) -> str:
        remarks = [f"{key} {row[key]}" for key in unlike if row[key]]
        remarks += ["profiled"] if "profiled" in row.get("note", "") else []
        return ", ".join([row["device"], f"kernel {row['kernel']}", f"{row['clock']} clock", *remarks])

    return list(dict.fromkeys(map(source, rows)))


def legend_keys(figure: Figure) -> dict[str, Artist]:
    keys = {
        name: line
        for axes in figure.axes
        for line, name in zip(*axes.get_legend_handles_labels(), strict=True)
    }
    if DISTURBED in keys:
        keys[DISTURBED] = keys.pop(DISTURBED)
    if any(axes.collections for axes in figure.axes):
        keys[SHADING] = Patch(color="grey", alpha=0.3, linewidth=0)
    return keys


def add_legend_inside(figure: Figure, keys: dict[str, Artist]) -> bool:
    """Put the legend in a corner where it hides nothing, if there is one."""
    figure.draw_without_rendering()
    for axes, corner in product(figure.axes, CORNERS):
        legend = axes.legend(list(keys.values()), list(keys), loc=corner, fontsize="small", edgecolor="none")
        box = legend.get_window_extent().padded(3)
        paths = [line.get_transform().transform_path(line.get_path()) for line in axes.lines]
        paths += [
            axes.transData.transform_path(path) for area in axes.collections for path in area.get_paths()
        ]
        fits = box.width < axes.bbox.width and box.height < axes.bbox.height
        if fits and not any(path.intersects_bbox(box, filled=False) for path in paths):
            return True
        legend.remove()
    return False


def add_legend_below(figure: Figure, strip: Axes, keys: dict[str, Artist]) -> None:
    """Name every line, in as many columns as fit."""
    strip.set_axis_off()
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
    modes = list(dict.fromkeys([*MODES, *(row["mode"] for row in rows)]))
    across = 1 if args.paper else min(len(ops), 2)
    down = math.ceil(len(ops) / across)
    figure = Figure(
        figsize=(3.33, 2.4 * down) if args.paper else (5.5 * across + 1, 4 * down), layout="constrained"
    )
    grid = figure.add_gridspec(down + 1, across, height_ratios=[1] * down + [0.001])
    sizes = {int(row["size_bytes"]) for row in rows}
    at = f" at {size_label(*sizes)}" if len(sizes) == 1 and x != "size_bytes" else ""
    for place, op in enumerate(ops):
        axes = figure.add_subplot(grid[divmod(place, across)])
        if workload == "ceiling":
            draw_ceilings(axes, runs, op, modes)
        else:
            draw_lines(axes, runs, op, x, modes, args)
            label_axes(axes, [row for row in rows if row["op"] == op], x, args)
            axes.grid(alpha=0.3)
        if args.paper:
            later = "each" if runs[2:] else runs[-1].name
            over = f", {later} / {runs[0].name}" if args.ratio else ""
            label = f"{op}{at}: {axes.get_ylabel()}{over}".removesuffix(": ")
            axes.set_ylabel(textwrap.fill(label, 34, break_on_hyphens=False))
        else:
            axes.set_title(f"{workload}: {op}{at}")
    caption = "\n".join([*sources(rows), *([f"relative to {runs[0].name}"] if args.ratio else [])])
    if args.paper:
        others = dict.fromkeys(f"{r['device']}, {r['clock']} clock" for r in rows if not is_of_a_nic(r))
        caption = f"{'; '.join(others)}: not a NIC's figures" if others else ""
    if caption:
        (figure.supxlabel if args.paper or args.title else figure.suptitle)(caption, fontsize="small")
    if args.title:
        figure.suptitle(args.title)
    keys, texts = legend_keys(figure), list[Artist](figure.texts)
    if keys and not (args.paper and add_legend_inside(figure, keys)):
        strip = figure.add_subplot(grid[down, :])
        add_legend_below(figure, strip, keys)
        texts += filter(None, [strip.get_legend()])
    # The legend and the headings get height of their own, so that they take none from the curves.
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
        "runs", nargs="+", type=Path, help="a run, a folder of runs or a summary.csv for each side"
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
    parser.add_argument("--title", help="a heading; the device and clock then go below the figure")
    statistic = parser.add_mutually_exclusive_group()
    for name in ("mean", "trimmed mean", "best round"):
        statistic.add_argument(
            "--" + name.replace(" ", "-"),
            dest="column",
            action="store_const",
            const=name.replace(" ", "_") + "_ns",
            default="median_ns",
            help=f"draw the {name} in place of the median",
        )
    kind = parser.add_mutually_exclusive_group()
    kind.add_argument("--ratio", action="store_true", help="draw each later run over the first")
    kind.add_argument("--cdf", type=size, metavar="SIZE", help="draw how single calls spread at this size")
    parser.add_argument(
        "--paper",
        action="store_true",
        help="one column wide and untitled; prints the device and clock for your caption",
    )
    args = parser.parse_args()
    rc("font", size=7 if args.paper else 10)
    rc("lines", linewidth=0.9 if args.paper else 1.5, markersize=3 if args.paper else 4)
    rc("pdf", fonttype=42)  # TrueType, which publishers ask for.
    rc("text", parse_math=False)  # A dollar sign in a name is only a dollar sign.
    try:
        runs = choose([side for path in args.runs for side in sides_at(path)], args)
        figure, caption = draw(runs, args), "\n".join(sources([row for run in runs for row in run.rows]))
        out = args.out or Path("plot.pdf" if args.paper else "plot.png")
        key = {".png": "Description", ".svg": "Description", ".pdf": "Subject"}.get(out.suffix.lower())
        extras: dict[str, Any] = {"metadata": {key: caption}} if key else {}
        out.parent.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(dir=out.parent) as drafts:  # A full disk must not spoil an earlier figure.
            figure.savefig(Path(drafts, out.name), dpi=300 if args.paper else 130, **extras)
            for draft in Path(drafts).iterdir():
                draft.replace(out.with_name(draft.name))
    except (OSError, ValueError, csv.Error) as error:
        print(f"error: {error}", file=sys.stderr)
        return 2
    if args.paper:
        print(caption)
    return 0


if __name__ == "__main__":
    sys.exit(main())
