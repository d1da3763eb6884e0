#!/usr/bin/env python3
"""The targets of the workloads at scale.

threads: 8 GiB on io_uring, one thread against the bare C loop in turns, and the two-thread speed-up.
held: 10,000 and 100,000 regions on Soft-RoCE, under the counted clock.
fit: how well a fit to every other size of the recorded counted runs predicts the rest.
fleet: the time and memory that it takes to rank 1,000 runs.
cluster: the same to compare and to draw 1,000 hosts on each side.
"""

import argparse
import itertools
import json
import shutil
import statistics
import sys
import tempfile
from pathlib import Path

from common import BARE, MIB, MRBENCH, ROOT, build, cost_of, mrbench, output, provenance, summary, verdict

RECORDED = ROOT / "results/recorded"


def threads(folder: Path) -> bool:
    ratios, speed_ups = [], []
    for turn in range(9):
        bare = int(output("env", "NATURAL=1", BARE, "io_uring", "plain", str(8 << 30), "9").split()[0])
        run = folder / str(turn)
        options = ["--modes", "plain", "-s", "8G", "--threads", "1,2", "-n", "9", "--rounds", "1"]
        mrbench("threads", "-q", "-d", "io_uring", *options, "-o", run)
        one, two = (float(row["median_ns"]) for row in summary(run) if row["op"] == "reg")
        print(f"bare C {bare / 1e6:.1f} ms, one thread {one / 1e6:.1f} ms, two threads {two / 1e6:.1f} ms")
        ratios.append(one / bare)
        speed_ups.append(one / two)
    print(f"{provenance(summary(run)[0])}\ntwo-thread speed-up: {statistics.median(speed_ups):.2f}")
    bias = statistics.median(ratios) - 1
    return verdict(f"one thread within 3% of the bare C loop ({bias:+.1%})", abs(bias) <= 0.03)


def held_in_guest(folder: Path) -> bool:
    costs = {}
    for count in [0, 10_000, 50_000, 100_000]:
        run = folder / str(count)
        cost = cost_of([MRBENCH, "held", "-q", "--modes", "plain", "--held", str(count), "-o", str(run)])
        costs[count], row = cost, summary(run)[0]
        print(f"{count} held: one more takes {row['median_ns']} ({row['status']}); {cost}")
    print(provenance(row))
    few, many = ((costs[count].cpu - costs[0].cpu) / count for count in (10_000, 100_000))
    less, more = ((costs[count].peak - costs[0].peak) / count for count in (10_000, 100_000))
    target = (
        f"linear from 10,000 to 100,000 (per region: {few * 1e9:.0f} and {many * 1e9:.0f} instructions, "
        f"{less - 4096:.0f} and {more - 4096:.0f} bytes besides its page)"
    )
    return verdict(target, row["status"] == "ok" and many <= 1.2 * few and more <= 1.2 * less)


def held(_folder: Path) -> bool:
    printed = mrbench(
        "lab", "--counted", "--", "sh", "-c", '"$@" || :', "sh", sys.executable, __file__, "guest"
    )
    print(printed, end="")
    return "\nmet: " in printed


def fit(_folder: Path) -> bool:
    worst = 0.0
    for advice in json.loads(mrbench("advise", RECORDED / "kernels", "--format", "json"))["advice"]:
        print(provenance(advice))
        for found in advice["fits"]:
            print(f"  {found['mode']} {found['op']}: {found['holdout_error']:.1%}")
            worst = max(worst, found["holdout_error"])
    return verdict(f"sizes left out are predicted within 15% (worst {worst:.1%})", worst <= 0.15)


def fleet(folder: Path) -> bool:
    for index in range(1000):
        shutil.copytree(
            RECORDED / "soft-roce", folder / f"host{index}", ignore=shutil.ignore_patterns("samples*")
        )
    cost = cost_of([MRBENCH, "fleet", str(folder)])
    return verdict(
        f"1,000 runs within 10 s and 500 MiB ({cost})", cost.seconds < 10 and cost.peak < 500 * MIB
    )


def cluster(folder: Path) -> bool:
    sweeps = sorted((ROOT / "tests/sweeps").glob("*/"))
    for side, index in itertools.product(["before", "after"], range(1000)):
        run = shutil.copytree(sweeps[index % len(sweeps)], folder / f"{side}/node{index:03}-rank{index}")
        with (run / "environment.csv").open("a") as record:
            record.write(f"host,node{index:03}\n")
    sides, met = [str(folder / "before"), str(folder / "after")], []
    for command, flags in [("compare", "--format=table"), ("compare", "--format=csv"), ("report", "-o")]:
        page = [str(folder / "page.html")] if command == "report" else []
        cost = cost_of([MRBENCH, command, *sides, flags, *page])
        target = f"{command} {flags}: 1,000 hosts a side within 5 s and 512 MiB ({cost})"
        met.append(verdict(target, cost.seconds <= 5 and cost.peak <= 512 * MIB))
    return all(met)


def main() -> int:
    parts = {part.__name__: part for part in [threads, held, fit, fleet, cluster]} | {"guest": held_in_guest}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("part", choices=parts, metavar="threads|held|fit|fleet|cluster")
    part = parser.parse_args().part
    if part != "guest":
        build()
    with tempfile.TemporaryDirectory() as folder:
        return 0 if parts[part](Path(folder)) else 1


if __name__ == "__main__":
    sys.exit(main())
