#!/usr/bin/env python3
# /// script
# requires-python = ">=3.10"
# dependencies = ["matplotlib>=3.7"]
# ///
"""Draw cost against size, log-log, from one or more summary.csv files as mrbench writes them."""

import argparse
import csv
import math
import sys
from pathlib import Path

from matplotlib import rcParams
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, FuncFormatter, LogLocator, NullFormatter

Row = dict[str, str]
# Okabe and Ito's palette, safe for colour-blind readers.
COLOURS = ["#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000"]
DASHES = ["-", "--", ":", "-."]
COLUMNS = ["workload", "mode", "size_bytes", "threads", "held", "op", "device", "kernel", "clock", "status"]
TIMES = ["median_ns", "min_ns", "p99_ns"]


def read(path: Path) -> list[Row]:
    file = path / "summary.csv" if path.is_dir() else path
    reader = csv.DictReader(file.read_text(encoding="utf-8-sig").splitlines(), restval="")
    if missing := [name for name in COLUMNS + TIMES if name not in (reader.fieldnames or [])]:
        raise ValueError(f"{file} lacks {', '.join(missing)}; mrbench report reads looser files")
    return [row for row in reader if row["status"] in ("ok", "failed")]


def line_name(row: Row) -> str:
    extras = [f", {key} {row[key]}" for key, usual in [("threads", "1"), ("held", "0")] if row[key] != usual]
    return row["mode"] + "".join(extras)


def size_label(size: float, _position: int) -> str:
    power = min(max(int(math.log2(size)) // 10, 0), 4)
    return f"{size / 1024**power:g} {['B', 'KiB', 'MiB', 'GiB', 'TiB'][power]}"


def draw_line(axes: Axes, rows: list[Row], label: str, colour: int, dash: int, scale: float) -> None:
    rows = sorted(rows, key=lambda row: int(row["size_bytes"]))
    sizes = [int(row["size_bytes"]) for row in rows]
    median, low, high = (
        [float(row[key]) * scale or math.nan if row["status"] == "ok" else math.nan for row in rows]
        for key in TIMES
    )
    shade, marker = COLOURS[colour % len(COLOURS)], "os^Dv<>"[colour % len(COLOURS)]
    axes.plot(sizes, median, DASHES[dash % len(DASHES)], color=shade, marker=marker, ms=3.5, label=label)
    axes.fill_between(sizes, low, high, color=shade, alpha=0.15, linewidth=0)
    if failed := [size for size, value in zip(sizes, median, strict=True) if math.isnan(value)]:
        top = [0.97 - 0.03 * colour] * len(failed)
        axes.plot(
            failed, top, "x", color=shade, transform=axes.get_xaxis_transform(), label=f"{label}: failed"
        )


def draw(runs: list[tuple[str, list[Row]]], workload: str | None) -> Figure:
    workload = workload or next((row["workload"] for _, rows in runs for row in rows), "any workload")
    runs = [(name, [row for row in rows if row["workload"] == workload]) for name, rows in runs]
    every = [row for _, rows in runs for row in rows]
    if not any(row["status"] == "ok" for row in every):
        raise ValueError(f"no row of {workload} is ok, so there is nothing to draw")
    if len(clocks := {row["clock"] for row in every}) > 1:
        raise ValueError(f"the clocks {' and '.join(sorted(clocks))} cannot share an axis; draw them apart")
    counted = clocks == {"counted"}
    ops = list(dict.fromkeys(row["op"] for row in every))
    lines = list(dict.fromkeys(map(line_name, every)))
    across, down = min(len(ops), 2), math.ceil(len(ops) / 2)
    figure = Figure(figsize=(11, 0.8 + 4 * down), layout="constrained")
    for place, op in enumerate(ops):
        axes = figure.add_subplot(down, across, place + 1, sharey=figure.axes[0] if place else None)
        for dash, (name, rows) in enumerate(runs):
            for colour, line in enumerate(lines):
                if own := [row for row in rows if row["op"] == op and line_name(row) == line]:
                    label = f"{line}, {name}" if len(runs) > 1 else line
                    draw_line(axes, own, label, colour, dash, 1 if counted else 1e-9)
        quantity = "instructions" if counted else "time"
        axes.set(title=op, xlabel="size", ylabel=f"{quantity} per call (median; min to p99)", yscale="log")
        axes.set_xscale("log", base=2)
        wide = axes.get_xlim()[1] > 256 * axes.get_xlim()[0]
        axes.xaxis.set_major_locator(LogLocator(base=32 if wide else 2, numticks=20))
        axes.xaxis.set_major_formatter(FuncFormatter(size_label))
        axes.yaxis.set_major_formatter(EngFormatter(unit="" if counted else "s"))
        narrow = axes.get_ylim()[1] < 10 * axes.get_ylim()[0]
        axes.yaxis.set_minor_formatter(axes.yaxis.get_major_formatter() if narrow else NullFormatter())
        axes.grid(alpha=0.3)
    figure.axes[0].legend(fontsize="small")
    sources = (
        f"{name}: {workload} on {row['device']}, kernel {row['kernel']}, {row['clock']} clock"
        for name, rows in runs
        for row in rows
    )
    figure.suptitle("\n".join(dict.fromkeys(sources)), fontsize="medium")
    return figure


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", nargs="+", type=Path, help="run folders or summary.csv files")
    parser.add_argument("-o", "--out", type=Path, default=Path("plot.png"), help="a .png, .svg or .pdf file")
    parser.add_argument("--workload", help="which to draw (default: the first in the file)")
    args = parser.parse_args()
    rcParams["text.parse_math"] = False  # A dollar sign in a name is only a dollar sign.
    try:
        names = [
            path.resolve().parent.name if path.name == "summary.csv" else path.name for path in args.runs
        ]
        draw(list(zip(names, map(read, args.runs), strict=True)), args.workload).savefig(args.out, dpi=130)
    except (OSError, ValueError, csv.Error) as error:
        print(f"error: {error}", file=sys.stderr)
        return 2
    return 0


if __name__ == "__main__":
    sys.exit(main())
