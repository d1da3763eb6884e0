#!/usr/bin/env python3
"""What tracing costs, and how exact it is.

counted: recorded times, the instructions that tracing adds, and the replay's total.
scale: the time and memory to analyse a million calls (the median of five tries), and ten million.
"""

import csv
import shutil
import statistics
import sys
from pathlib import Path

from common import MIB, MRBENCH, Cost, cost_of, mrbench, output, provenance, run_part, summary, verdict

OPS = ("reg", "dereg")
# With main and the three frames of libc's start-up, a stack then has 12.
DEPTH = 8


def calls_of(run: Path) -> list[dict[str, str]]:
    with (run / "calls.csv").open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def counted(folder: Path) -> list[bool]:
    output("cc", "-O0", "scripts/targets/timed.c", "-o", folder / "timed", "-libverbs")
    small, mixed = f"./timed {DEPTH} 201 4096", f"./timed {DEPTH} 20 4096 65536 {MIB} {16 * MIB}"
    script = f"""
        {small} >warm-up; {small} >bare
        mrbench trace -q -o short --no-stacks -- {small} >short.out
        mrbench trace -q -o deep -- {small} >deep.out
        mrbench trace -q -o mixed -- {mixed} >mixed.out
        mrbench replay mixed -q --modes plain -o replayed >/dev/null
    """
    mrbench("lab", "--counted", "--", "sh", "-ec", script, folder=folder)
    print(provenance(summary(folder / "replayed")[0]))

    def medians(name: str) -> dict[str, int]:
        return dict(zip(OPS, map(int, (folder / name).read_text().split()[1:]), strict=True))

    bare, met = medians("bare"), []
    for run in ("short", "deep"):
        for op, seen in medians(f"{run}.out").items():
            allowed = 10_000 if (run, op) == ("deep", "reg") else 3_000
            recorded = statistics.median(
                int(call["ns"]) for call in calls_of(folder / run) if call["op"] == op
            )
            error, added = recorded / bare[op] - 1, seen - bare[op]
            met.append(
                verdict(f"{run} {op}: recorded within 2% of {bare[op]} ({error:+.2%})", abs(error) <= 0.02)
            )
            met.append(
                verdict(f"{run} {op}: adds at most {allowed} instructions ({added})", added <= allowed)
            )
    traced = sum(int(call["ns"]) for call in calls_of(folder / "mixed"))
    total = next(float(row["median_ns"]) for row in summary(folder / "replayed") if row["op"] == "total")
    error = total / traced - 1
    return [*met, verdict(f"the replay is within 10% of the trace ({error:+.1%})", abs(error) <= 0.1)]


def write_trace(run: Path, calls: int) -> None:
    """A cache of 1,000 regions that always misses, in 4 processes."""
    run.mkdir()
    with (run / "calls.csv").open("w", encoding="utf-8") as file:
        file.write(
            "start_ns,ns,pid,thread,op,function,device,address,size_bytes,access,status,note,faults,stack,"
        )
        file.write("process,handle,thread_faults\n")
        for at in range(calls):
            op, region = OPS[at % 2], at // 2 - 1000 * (at % 2)
            pid, address = 100 + region % 4, 0x7F0000000000 + region % 200_000 * 65536
            file.write(
                f"{at * 9000},{5000 + at % 999},{pid},{pid},{op},ibv_{op}_mr,rxe0,{address:#x},"
                f"{4096 << region % 4},local-write,ok,,{at % 7 // 6},main;step{region % 50};send,"
                f"{region % 4},{0x550000000000 + region % 4096 * 80:#x},{at // 7}\n"
            )


def scale(folder: Path) -> list[bool]:
    costs: list[Cost] = []
    for calls in (1_000_000, 10_000_000):
        write_trace(folder / "run", calls)
        tries = [cost_of([MRBENCH, "trace", str(folder / "run")]) for _ in range(5 if not costs else 1)]
        print(f"{calls:,} calls: {'; '.join(map(str, tries))}")
        costs.append(sorted(tries, key=lambda cost: cost.seconds)[len(tries) // 2])
        shutil.rmtree(folder / "run")
    one, ten = costs
    return [
        verdict(
            f"a million calls within 2 s and 150 MiB ({one})", one.seconds <= 2 and one.peak <= 150 * MIB
        ),
        verdict(
            f"ten million within 12 times that ({ten})", ten.cpu <= 12 * one.cpu and ten.peak <= 12 * one.peak
        ),
    ]


if __name__ == "__main__":
    sys.exit(run_part(__doc__, counted, scale))
