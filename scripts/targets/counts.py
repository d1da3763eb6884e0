#!/usr/bin/env python3
"""Whether counts repeat from boot to boot, and show real differences. Each full sweep has a boot of its own.

boots: 10 boots of Linux 6.12.
differences: fork protection (with rdma-core before 51), and Linux 6.1 against 6.12.
"""

import os
import sys
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from common import as_json, mrbench, provenance, run_part, summary, verdict

BOOTS = 10


def boot_all(folder: Path, jobs: list[list[str]]) -> list[Path]:
    """Each job is a kernel, then variables. Counts do not mind a busy host, so they run side by side."""

    def boot(index: int) -> Path:
        kernel, *variables = jobs[index]
        sweep = ["env", *variables, "mrbench", "-q", "-o", str(index)]
        mrbench("lab", "-q", "--counted", "-k", kernel, "--", *sweep, folder=folder)
        return folder / str(index)

    with ThreadPoolExecutor(min(4, os.cpu_count() or 1)) as pool:
        runs = list(pool.map(boot, range(len(jobs))))
    print(*sorted({provenance(summary(run)[0]) for run in runs}), sep="\n")
    return runs


def boots(folder: Path) -> list[bool]:
    runs = boot_all(folder, [["6.12"]] * BOOTS)
    counts = defaultdict(list)
    for row in (row for run in runs for row in summary(run) if row["status"] == "ok"):
        counts[f"{row['mode']} {row['op']} of {row['size_bytes']} B"].append(float(row["median_ns"]))
    spread, cell = max((max(own) / min(own) - 1, cell) for cell, own in counts.items())
    verdicts = [as_json("compare", a, b, "--threshold", "2")["verdict"] for a in runs for b in runs if a != b]
    passes = verdicts.count("no regression")
    return [
        verdict(f"all {len(counts)} cells agree within 1% (worst {spread:.2%}, {cell})", spread <= 0.01),
        verdict(f"any two pass --threshold 2 ({passes} of {len(verdicts)})", passes == len(verdicts)),
    ]


def ratio(comparison: Any, size: int) -> float:
    cells = comparison["cells"]
    return next(
        float(c["ratio"]) for c in cells if (c["mode"], c["op"], c["size_bytes"]) == ("plain", "reg", size)
    )


def differences(folder: Path) -> list[bool]:
    usual, protected, older = boot_all(folder, [["6.12"], ["6.12", "RDMAV_FORK_SAFE=1"], ["6.1"]])
    fork, kernels = as_json("compare", usual, protected), as_json("compare", older, usual)
    small, large = ratio(kernels, 4096), [ratio(kernels, 1 << power) for power in range(21, 31)]
    return [
        verdict(
            f"fork protection is called ({ratio(fork, 4096) - 1:+.0%} at 4 KiB)",
            fork["verdict"] == "regression",
        ),
        verdict(
            f"6.12 against 6.1: {small - 1:+.0%} at 4 KiB, "
            f"{min(large) - 1:+.0%} to {max(large) - 1:+.0%} from 2 MiB",
            small < 1 and min(large) >= 1.25 and kernels["verdict"] == "regression",
        ),
    ]


if __name__ == "__main__":
    sys.exit(run_part(__doc__, boots, differences))
