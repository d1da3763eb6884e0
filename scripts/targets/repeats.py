#!/usr/bin/env python3
"""Whether the averages repeat. Run it on an idle machine.

best: the best rounds of the sweeps in tests/sweeps, or in the folder that MRBENCH_TEST_SWEEPS names.
busy: a sweep and a `cargo bench` beside a busy loop for each core, against the same on the idle machine.
"""

import os
import statistics
import sys
from bisect import bisect_left
from collections import Counter, defaultdict
from contextlib import ExitStack
from itertools import permutations
from pathlib import Path

from common import MRBENCH, ROOT, busy_loop, cost_of, harness, provenance, run_part, summary, verdict

ENDS = [4 << 10, 1 << 20, 32 << 20]
RANGES = ["up to 4 KiB", "up to 1 MiB", "up to 32 MiB", "over 32 MiB"]


def best_rounds(run: Path) -> dict[str, float]:
    """The geometric mean of the best rounds in each judged mode, call and range of sizes."""
    ranges = defaultdict(list)
    for row in summary(run):
        if row["status"] == "ok" and row["workload"] == "sweep" and row["mode"] != "natural":
            sizes = RANGES[bisect_left(ENDS, int(row["size_bytes"]))]
            ranges[f"{row['mode']} {row['op']}, {sizes}"].append(float(row["best_round_ns"]))
    return {name: statistics.geometric_mean(times) for name, times in ranges.items()}


def best(_: Path) -> list[bool]:
    stored = Path(os.environ.get("MRBENCH_TEST_SWEEPS", ROOT / "tests/sweeps"))
    runs = sorted(path for path in stored.iterdir() if path.is_dir())
    print(provenance(summary(runs[0])[0]))
    pairs = list(permutations(map(best_rounds, runs), 2))
    risen = [[name for name in base if new[name] > 1.1 * base[name]] for base, new in pairs]
    for name, count in Counter(name for names in risen for name in names).most_common():
        print(f"{name}: rose by over 10% in {count} pairs")
    steady = risen.count([])
    target = f"in 95% of pairs no best round rises by over 10% ({steady} of {len(pairs)})"
    return [verdict(target, steady >= 0.95 * len(pairs))]


def busy(folder: Path) -> list[bool]:
    def rows(name: str, command: list[str]) -> dict[str, dict[str, str]]:
        run = folder / name
        flags = ["-o", str(run)] if command[0] == MRBENCH else []
        cost = cost_of(command + flags, {"MRBENCH_OUT": str(run), "CRITERION_HOME": f"{run}-pages"})
        print(f"{name}: {cost}; {provenance(summary(run)[0])}", flush=True)
        measured = (row for row in summary(run) if row["status"] == "ok")
        return {f"{row['mode']} {row['op']} {row['size_bytes']}": row for row in measured}

    met = []
    for name, command in {"sweep": [MRBENCH, "sweep"], "cargo-bench": [harness(), "--bench"]}.items():
        idle = rows(f"{name}-idle", command)
        with ExitStack() as loops:
            for _ in os.sched_getaffinity(0):
                loops.enter_context(busy_loop())
            loaded = rows(f"{name}-busy", command)
        found = Counter[str]()
        for cell, row in loaded.items():
            ratio = float(row["mean_ns"]) / float(idle[cell]["mean_ns"])
            if max(float(row["queued_percent"]), float(row["best_round_queued_percent"])) > 5:
                found["waited, within 20%" if abs(ratio - 1) <= 0.2 else "waited"] += 1
            elif abs(ratio - 1) <= 0.2:
                found["within 20%"] += 1
            else:
                found["neither"] += 1
                print(f"  {cell}: {ratio:.2f} times the idle mean")
        target = f"{name}: 95% of the rows are right or say so ({dict(found)})"
        met.append(verdict(target, found["neither"] <= 0.05 * len(loaded)))
    return met


if __name__ == "__main__":
    sys.exit(run_part(__doc__, best, busy))
