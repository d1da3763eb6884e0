#!/usr/bin/env python3
"""Whether verdicts on time can be trusted. Run it on an idle machine.

sweeps: makes a default run each minute for 32 minutes, every fourth with `cargo bench`, and runs the tests
        of error rates on them.
ab: 2% slower and identical, beside a busy loop.
history: the time to read 1,000 runs.
"""

import os
import shutil
import statistics
import subprocess
import sys
import time
from collections import Counter
from datetime import UTC, datetime, timedelta
from pathlib import Path

from common import (
    MRBENCH,
    ROOT,
    as_json,
    busy_loop,
    cost_of,
    harness,
    provenance,
    run_part,
    stretched,
    summary,
    verdict,
)

PAIRS = 20
REGRESSION = "regression"


def sweep(run: Path) -> float:
    """Make a default sweep, and return the seconds that it took."""
    return cost_of([MRBENCH, "sweep", "-q", "-o", str(run)]).seconds


def sweeps(folder: Path) -> list[bool]:
    bench = [harness(), "--bench"]
    for minute in range(32):
        if minute % 4 == 3:
            variables = {
                "MRBENCH_OUT": f"{folder}/cargo-bench/{minute:02}",
                "CRITERION_HOME": f"{folder}/pages",
            }
            seconds = cost_of(bench, variables).seconds
        else:
            seconds = sweep(folder / f"sweep/{minute:02}")
        print(f"minute {minute}: {seconds:.0f} s", flush=True)
        time.sleep(max(0, 60 - seconds))
    print(provenance(summary(folder / "sweep/00")[0]))
    tests = ["cargo", "test", "--release", "--test", "host", "rates::", "--", "--show-output"]
    met = []
    for name in ("sweep", "cargo-bench"):
        variables = {"MRBENCH_TEST_SWEEPS": str(folder / name)}
        done = subprocess.run(tests, cwd=ROOT, env=os.environ | variables, check=False)
        met.append(verdict(f"{name}: the error rates that tests/host/rates.rs asserts", done.returncode == 0))
    return met


def ab(folder: Path) -> list[bool]:
    def side(percent: int) -> str:
        return " ".join(f"'{name}={value}'" for name, value in stretched(percent).items())

    found = {0: Counter[str](), 2: Counter[str]()}
    longest, reaches = 0.0, []
    with busy_loop():
        for _ in range(PAIRS):
            for percent, verdicts in found.items():
                started, sides = time.monotonic(), ["--a", side(0), "--b", side(percent)]
                comparison = as_json("ab", "-q", "-s", "64K,1M", *sides, "-o", folder, "--force")
                longest = max(longest, time.monotonic() - started)
                verdicts[comparison["verdict"]] += 1
                reaches += [(cell["ratio_high"] - cell["ratio_low"]) / 2 for cell in comparison["cells"]]
    print(provenance(summary(folder / "a")[0]))
    print(f"identical: {dict(found[0])}\n+2%: {dict(found[2])}")
    print(f"a cell's range: +-{statistics.median(reaches):.2%}, at worst +-{max(reaches):.2%}")
    return [
        verdict("+2% is called in at least 19", found[2][REGRESSION] >= 19),
        verdict("identical sides in at most 1", found[0][REGRESSION] <= 1),
        verdict(f"each within 10 s (the longest {longest:.1f} s)", longest <= 10),
    ]


def history(folder: Path) -> list[bool]:
    sweep(folder / "whole")
    # This times the reading, so a busy host must not make the verdict "too noisy".
    record = (folder / "whole/environment.csv").read_text() + "control_spread,1\n"
    for index in range(1000):
        night = folder / f"many/{index}"
        shutil.copytree(folder / "whole", night, copy_function=lambda old, new: Path(new).symlink_to(old))
        when = datetime(2024, 1, 1, tzinfo=UTC) + timedelta(days=index)
        (night / "environment.csv").unlink()
        (night / "environment.csv").write_text(f"{record}time,{when:%FT%TZ}\n")
    cost = cost_of([MRBENCH, "history", str(folder / "many"), "-o", str(folder / "many.html")])
    return [verdict(f"1,000 runs within 10 s ({cost})", cost.seconds <= 10)]


if __name__ == "__main__":
    sys.exit(run_part(__doc__, sweeps, ab, history))
