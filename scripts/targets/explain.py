#!/usr/bin/env python3
"""Whether profiles add up.

counted: against unprofiled runs on three kernels, and the time that two kernels take.
sampled: against the stopwatch, on io_uring. Run it as root, on an idle machine.
"""

import sys
from pathlib import Path
from typing import Any

from common import MRBENCH, as_json, cost_of, mrbench, provenance, run_part, summary, verdict


def share(cell: Any, stage: str) -> float:
    return float(sum(it["ns"] for it in cell["stages"] if it["stage"] == stage) / cell["total_ns"])


def unprofiled(run: Path, cell: Any, column: str) -> float:
    key = (cell["mode"], str(cell["size_bytes"]), cell["op"])
    return next(
        float(row[column]) for row in summary(run) if (row["mode"], row["size_bytes"], row["op"]) == key
    )


def counted(folder: Path) -> list[bool]:
    met, flags = [], ["-q", "-s", "4K,1M,16M", "--modes", "plain,odp,contiguous"]
    for kernel in ("6.1", "6.12", "6.18"):
        plain = folder / kernel
        mrbench("lab", "-q", "--counted", "-k", kernel, "--", "mrbench", *flags, "--no-copy", "-o", plain)
        cells = as_json("explain", "-k", kernel, *flags, "-o", folder / f"why-{kernel}")["runs"][0]["cells"]
        error = max(abs(cell["total_ns"] / unprofiled(plain, cell, "median_ns") - 1) for cell in cells)
        other = max(share(cell, "other") for cell in cells)
        print(f"{provenance(summary(plain)[0])}: {len(cells)} profiles")
        met.append(verdict(f"each within 0.5% of an unprofiled run (at worst {error:.3%})", error <= 0.005))
        met.append(verdict(f"'other' under 3% (at most {other:.2%})", other < 0.03))
    cost = cost_of([MRBENCH, "explain", "-k", "6.1", "-k", "6.12", "-s", "16M", "-o", str(folder / "two")])
    return [*met, verdict(f"two kernels within 2 minutes ({cost.seconds:.0f} s)", cost.seconds <= 120)]


def sampled(folder: Path) -> list[bool]:
    met, flags = [], ["-q", "-d", "io_uring", "-s", "256M", "--modes", "plain", "--force"]
    for _ in range(3):
        mrbench("sweep", *flags, "--rounds", "3", "-n", "50", "-o", folder / "plain")
        for cell in as_json("explain", *flags, "-o", folder / "why")["runs"][0]["cells"]:
            own = cell["total_ns"] / cell["measured_ns"] - 1
            beside = cell["total_ns"] / unprofiled(folder / "plain", cell, "mean_ns") - 1
            target = f"{cell['op']} within 15% of its time ({own:+.1%}; {beside:+.0%} on an unprofiled run)"
            met.append(verdict(target, abs(own) <= 0.15))
    print(provenance(summary(folder / "why")[0]))
    return met


if __name__ == "__main__":
    sys.exit(run_part(__doc__, counted, sampled))
