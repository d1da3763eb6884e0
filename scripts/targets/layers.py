#!/usr/bin/env python3
"""The libraries, windows and scattered memory, under the counted clock.

bias: their medians against the bare C loop's. It needs libucx-dev and libfabric-dev.
scattered: five boots.
"""

import statistics
import sys
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from common import MIB, mrbench, output, provenance, run_part, summary, verdict

UCX = "UCX_NET_DEVICES=rxe0:1 UCX_TLS=ib UCX_WARN_UNUSED_ENV_VARS=n"
UCX_OFF = f"{UCX} UCX_RCACHE_ENABLE=n UCX_IB_REG_METHODS=direct"
SWEEP = ("reg", "dereg")
# mrbench's command, the C loop's, and the two ops that the loop prints.
WAYS = [
    ("sweep --no-copy -d ucx --modes plain", f"{UCX_OFF} ./bare ucx plain", SWEEP),
    ("sweep -d ucx --modes cached", f"{UCX} ./bare ucx plain", SWEEP),
    ("sweep --no-copy -d libfabric --modes plain", "FI_MR_CACHE_MAX_COUNT=0 ./bare libfabric plain", SWEEP),
    ("sweep -d libfabric --modes cached", "./bare libfabric plain", SWEEP),
    ("windows", "./bare rxe0 window-1", ("bind-1", "invalidate-1")),
    ("windows", "./bare rxe0 window-2", ("bind-2", "invalidate-2")),
]
REPEATS = 3


def bias(folder: Path) -> list[bool]:
    libraries = ["-libverbs", "-ldl", "-lucp", "-lfabric"]
    output("cc", "-O2", "-DLIBRARIES", "benches/bare.c", "-o", folder / "bare", *libraries)
    lines = [
        f"COUNTED=1 {bare} {MIB} 31 >>{way}.bare\nmrbench {ours} -q -s 1M -n 31 -o {way}/{repeat} >/dev/null"
        for repeat in range(REPEATS)
        for way, (ours, bare, _) in enumerate(WAYS)
    ]
    mrbench("lab", "--counted", "--", "sh", "-ec", "\n".join(lines), folder=folder)
    met = []
    for way, (command, _, ops) in enumerate(WAYS):
        rows = [row for repeat in range(REPEATS) for row in summary(folder / f"{way}/{repeat}")]
        for column, op in enumerate(ops):
            bare = statistics.median(map(int, (folder / f"{way}.bare").read_text().split()[column::2]))
            ours = statistics.median(float(row["median_ns"]) for row in rows if row["op"] == op)
            text = f"{command}, {op}: within 1% ({ours:.0f} against {bare:.0f}, {ours / bare - 1:+.2%})"
            met.append(verdict(text, abs(ours / bare - 1) <= 0.01))
    print(provenance(rows[0]))
    return met


def scattered(folder: Path) -> list[bool]:
    def boot(number: int) -> list[dict[str, str]]:
        sweep = ["mrbench", "-q", "--modes", "scattered", "-s", "4K..256M", "-o", str(number)]
        mrbench("lab", "-q", "--counted", "--", *sweep, folder=folder)
        return summary(folder / str(number))

    counts = defaultdict(list)
    with ThreadPoolExecutor(2) as pool:
        for row in (row for rows in pool.map(boot, range(5)) for row in rows):
            counts[f"{row['op']} of {row['size_bytes']} B"].append(float(row["median_ns"]))
    print(provenance(row))
    spread, cell = max((max(own) / min(own) - 1, cell) for cell, own in counts.items())
    return [verdict(f"all {len(counts)} cells agree within 1% (worst {spread:.2%}, {cell})", spread <= 0.01)]


if __name__ == "__main__":
    sys.exit(run_part(__doc__, bias, scattered))
