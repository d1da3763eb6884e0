#!/usr/bin/env python3
"""Whether verdicts on time can be trusted. Run it on an idle machine.

baseline: `sweep --baseline` 20 times each on identical calls and with three slow-downs, against a new BASE
          of three runs for every four. The memory is aged for half of them, which needs root. It takes
          90 minutes, and leaves the 20 whole sweeps of the identical tries in sweeps/.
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
from contextlib import AbstractContextManager, nullcontext
from datetime import UTC, datetime, timedelta
from pathlib import Path

from common import (
    MIB,
    MRBENCH,
    aged_memory,
    as_json,
    busy_loop,
    cost_of,
    provenance,
    run_part,
    stretched,
    summary,
    verdict,
)

PAIRS = 20
REGRESSION = "regression"


def aged_for(number: int) -> AbstractContextManager[None]:
    return aged_memory() if number % 4 > 1 else nullcontext()


def live(out: Path, base: Path, variables: dict[str, str]) -> tuple[int, float]:
    """Run `sweep --baseline`, and return its exit code and seconds."""
    command, started = [MRBENCH, "sweep", "-q", "--baseline", str(base), "-o", str(out)], time.monotonic()
    code = subprocess.run(command, env=os.environ | variables, capture_output=True, check=False).returncode
    seconds = time.monotonic() - started
    print(f"{out.parent.name} {out.name} against {base.name}: exit {code} in {seconds:.0f} s", flush=True)
    return code, seconds


def baseline(folder: Path) -> list[bool]:
    # The shim itself adds to every call, so every run is made with it.
    shapes = {
        "identical": stretched(0),
        "10-all": stretched(10),
        "25-large": stretched(25) | {"STRETCH_FROM": str(33 * MIB)},
        "25-most": stretched(25) | {"STRETCH_SPARES": "5"},
    }
    tries: dict[str, list[tuple[int, float]]] = {name: [] for name in shapes}
    for number in range(PAIRS):
        base = folder / f"bases/{number // 4}"
        if not base.exists():
            cost_of([MRBENCH, "sweep", "-q", "--runs", "3", "-o", str(base)], stretched(0))
        with aged_for(number):
            for name, variables in shapes.items():
                tries[name].append(live(folder / f"{name}/{number:02}", base, variables))
        shutil.copytree(folder / f"identical/{number:02}/1", folder / f"sweeps/{number:02}")
    print(provenance(summary(folder / "sweeps/00")[0]))
    codes = {name: Counter(code for code, _ in found) for name, found in tries.items()}
    same, seconds = codes.pop("identical"), statistics.median(seconds for _, seconds in tries["identical"])
    ten = codes.pop("10-all")
    return [
        verdict(f"95% pass, and at most 2% are regressions ({dict(same)})", same[0] >= 19 and not same[1]),
        verdict(f"in a median of 45 s ({seconds:.0f} s)", seconds <= 45),
        verdict(f"10-all: 85% are regressions ({dict(ten)})", ten[1] >= 17),
        *(
            verdict(
                f"{name}: 90% are regressions, and none passes ({dict(own)})", own[1] >= 18 and not own[0]
            )
            for name, own in codes.items()
        ),
    ]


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
    cost_of([MRBENCH, "sweep", "-q", "-o", str(folder / "whole")])
    record = (folder / "whole/environment.csv").read_text()
    for index in range(1000):
        night = folder / f"many/{index}"
        shutil.copytree(folder / "whole", night, copy_function=lambda old, new: Path(new).symlink_to(old))
        when = datetime(2024, 1, 1, tzinfo=UTC) + timedelta(days=index)
        (night / "environment.csv").unlink()
        (night / "environment.csv").write_text(f"{record}time,{when:%FT%TZ}\n")
    cost = cost_of([MRBENCH, "history", str(folder / "many"), "-o", str(folder / "many.html")])
    return [verdict(f"1,000 runs within 10 s ({cost})", cost.seconds <= 10)]


if __name__ == "__main__":
    sys.exit(run_part(__doc__, baseline, ab, history))
