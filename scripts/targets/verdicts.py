#!/usr/bin/env python3
"""Whether verdicts on time can be trusted. Run it on an idle machine.

sweeps: compare on default sweeps: identical, 20% slower, and 40% slower than one beside a busy loop.
ab: 2% slower and identical, beside a busy loop.
history: 60 runs with a step of 15% and without, and the time to read 1,000.
"""

import shutil
import statistics
import sys
import time
from collections import Counter
from contextlib import nullcontext
from datetime import UTC, datetime, timedelta
from pathlib import Path

from common import (
    MRBENCH,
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
PASS, REGRESSION = "no regression", "regression"


def sweep(run: Path, percent: int, *options: str) -> float:
    """Make a run whose calls are this much slower, and return the seconds that it took."""
    return cost_of([MRBENCH, "sweep", "-q", *options, "-o", str(run)], stretched(percent)).seconds


def tally(name: str, pairs: list[tuple[Path, Path]], *options: str) -> Counter[str]:
    found = Counter(as_json("compare", base, new, *options)["verdict"] for base, new in pairs)
    print(f"{name}: {dict(found)}", flush=True)
    return found


def alternate(folder: Path, percent: int, busy: bool) -> list[tuple[Path, Path]]:
    """Baselines and slower sweeps in turn. Each slower one is paired with the baseline on either side."""
    runs = [folder / f"plus-{percent}-{index}" for index in range(PAIRS + 1)]
    for index, run in enumerate(runs):
        is_baseline = index % 2 == 0
        with busy_loop() if busy and is_baseline else nullcontext():
            sweep(run, 0 if is_baseline else percent)
    return [(runs[slower + side], runs[slower]) for slower in range(1, PAIRS, 2) for side in (-1, 1)]


def sweeps(folder: Path) -> list[bool]:
    runs = [folder / f"same-{index}" for index in range(PAIRS + 1)]
    seconds = [sweep(run, 0) for run in runs]
    print(provenance(summary(runs[0])[0]))
    print(f"a sweep takes {statistics.median(seconds):.1f} s ({min(seconds):.1f} to {max(seconds):.1f})")
    in_a_row = [(runs[index], runs[index + 1]) for index in range(PAIRS)]
    same = tally("identical", in_a_row)
    tally("identical, 10 sweeps apart", [(runs[i], runs[(i + 10) % len(runs)]) for i in range(PAIRS)])
    modes = tally("contiguous against plain", in_a_row, "--modes", "contiguous:plain")
    slower = tally("+20%", alternate(folder, 20, busy=False))
    hidden = tally("+40% against a busy baseline", alternate(folder, 40, busy=True))
    return [
        verdict(
            "identical: at most 1 regression, at least 14 passes", same[REGRESSION] <= 1 and same[PASS] >= 14
        ),
        verdict("contiguous against plain: always a regression", modes[REGRESSION] == PAIRS),
        verdict("+20%: no pass, at least 14 regressions", slower[PASS] == 0 and slower[REGRESSION] >= 14),
        verdict("+40% against a busy baseline: no pass", hidden[PASS] == 0),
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
    print(f"a cell's 95% interval: +-{statistics.median(reaches):.2%}, at worst +-{max(reaches):.2%}")
    return [
        verdict("+2% is called in at least 19", found[2][REGRESSION] >= 19),
        verdict("identical sides in at most 1", found[0][REGRESSION] <= 1),
        verdict(f"each within 10 s (the longest {longest:.1f} s)", longest <= 10),
    ]


def history(folder: Path) -> list[bool]:
    step, options = 36, ["-s", "4K..16M", "--no-copy"]
    # The two courses share the runs before the step, and take turns after it.
    for index in range(60):
        sweep(folder / f"flat/{index}", 0, *options)
        if index < step:
            shutil.copytree(folder / f"flat/{index}", folder / f"step/{index}")
        else:
            sweep(folder / f"step/{index}", 15, *options)
    flat, stepped = (as_json("history", folder / name) for name in ("flat", "step"))
    made_up, found = ([point["run"] for point in it["series"][0]["change_points"]] for it in (flat, stepped))
    print(provenance(summary(folder / "flat/0")[0]))

    sweep(folder / "whole", 0)
    record = (folder / "whole/environment.csv").read_text()
    for index in range(1000):
        night = folder / f"many/{index}"
        shutil.copytree(folder / "whole", night, copy_function=lambda old, new: Path(new).symlink_to(old))
        when = datetime(2024, 1, 1, tzinfo=UTC) + timedelta(days=index)
        (night / "environment.csv").unlink()
        (night / "environment.csv").write_text(f"{record}time,{when:%FT%TZ}\n")
    cost = cost_of([MRBENCH, "history", str(folder / "many"), "-o", str(folder / "many.html")])
    return [
        verdict(
            f"the step at run {step} is found within 2 runs, and no other (found at {found})",
            len(found) == 1 and abs(found[0] - step) <= 2 and stepped["verdict"] == REGRESSION,
        ),
        verdict(f"none is found without it (found at {made_up})", not made_up and flat["verdict"] == PASS),
        verdict(f"1,000 runs within 10 s ({cost})", cost.seconds <= 10),
    ]


if __name__ == "__main__":
    sys.exit(run_part(__doc__, sweeps, ab, history))
