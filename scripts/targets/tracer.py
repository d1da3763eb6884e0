#!/usr/bin/env python3
"""What tracing costs, and how exact it is.

counted: recorded times, the instructions that tracing adds, and the replay's total.
scale: the time and memory to analyse a million calls (the median of five tries), and ten million.
watch: the instructions that the kernel's probes add.
cpus: the watch's probes, and the time that it takes to end, in guests with 1 and 32 CPUs.
metrics: the watcher's memory, and whether promtool accepts its file.
"""

import csv
import shutil
import statistics
import subprocess
import sys
from pathlib import Path

from common import (
    MIB,
    MRBENCH,
    Cost,
    as_json,
    cost_of,
    mrbench,
    output,
    provenance,
    run_part,
    summary,
    verdict,
)

OPS = ("reg", "dereg")
# With main and the three frames of libc's start-up, a stack then has 12.
DEPTH = 8
# A watch times a little more than these functions.
TIMED = {"reg": "rxe_reg_user_mr", "dereg": "ib_dereg_mr_user"}
# start NAME COMMAND...: returns once the command is watching, with its pid in $last.
START = """
    start() { name=$1; shift; "$@" >/dev/null 2>/run/$name & last=$!
              until grep -q '^watching' /run/$name; do kill -0 $last; sleep 0.1; done; }
"""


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


def watch(folder: Path) -> list[bool]:
    output("cc", "-O0", "scripts/targets/timed.c", "-o", folder / "timed", "-libverbs")
    output("cc", "-O2", "scripts/targets/unmap.c", "-o", folder / "unmap")
    script = f"""{START}
        time_as() {{ ./timed {DEPTH} 201 4096 >/run/$1.out; ./unmap >>/run/$1.out; cp /run/$1.out .; }}
        time_as bare; time_as bare
        start short mrbench trace --all --no-stacks -o short; time_as short; kill $last; wait
        start deep mrbench trace --all -o deep; time_as deep; kill $last; wait
    """
    mrbench("lab", "--counted", "--", "sh", "-ec", script, folder=folder)
    print(*as_json("trace", folder / "deep")["sources"])

    def medians(name: str) -> dict[str, int]:
        figures = map(int, (folder / f"{name}.out").read_text().split()[1:])
        return dict(zip((*OPS, "munmap"), figures, strict=True))

    def recorded(run: str, op: str) -> int:
        return statistics.median_low(int(it["ns"]) for it in calls_of(folder / run) if it["op"] == op)

    bare, met = medians("bare"), []
    for run, allowed in (("short", 10_000), ("deep", 18_000)):
        added = {op: seen - bare[op] for op, seen in medians(run).items()}
        print(f"{run}: alone {bare}, added {added}, recorded { {op: recorded(run, op) for op in OPS} }")
        met.append(verdict(f"{run}: a registration gains at most {allowed}", added["reg"] <= allowed))
    mrbench("explain", "-q", "--kernel", "6.18", "--modes", "plain", "-s", "4K", "-o", folder / "profile")
    with next(folder.glob("profile/**/profile.csv")).open(newline="", encoding="utf-8") as file:
        stacks = list(csv.DictReader(file))
    for op, function in TIMED.items():
        own = sum(float(it["ns"]) for it in stacks if it["op"] == op and function in it["stack"].split(";"))
        print(f"{op}: the recorded time is {recorded('deep', op) - own:.0f} above {function} alone")
    return met


def cpus(folder: Path) -> list[bool]:
    script = f"""{START}
        mkdir /run/debug; mount -t debugfs none /run/debug
        start watcher mrbench trace --all -q -o run --force
        grep -c . /run/debug/kprobes/list
        date +%s.%N; kill $last; wait; date +%s.%N
    """
    found = {}
    for count in (1, 32):
        printed = mrbench("lab", "--cpus", str(count), "--", "sh", "-ec", script, folder=folder)
        probes, asked, ended = map(float, printed.split())
        found[count] = (int(probes), round(ended - asked, 1))
    print(f"rxe0, emulated clock; probes and seconds to end, by CPUs: {found}")
    return [
        verdict("the same number of probes", found[1][0] == found[32][0]),
        verdict("with 32 CPUs it ends within 10 s", found[32][1] <= 10),
    ]


def metrics(folder: Path) -> list[bool]:
    output("cc", "-O2", "scripts/targets/timed.c", "-o", folder / "timed", "-libverbs")
    script = f"""{START}
        start watcher mrbench trace --all --metrics mrbench.prom --interval 5s
        for thousands in 5 45; do
            ./timed 1 1000 $(yes 4096 | head -n $thousands) >/dev/null; sleep 6
            grep RssAnon /proc/$last/status
        done
        kill $last; wait
    """
    few, many = map(int, mrbench("lab", "--", "sh", "-ec", script, folder=folder).split()[1::3])
    text = (folder / "mrbench.prom").read_text()
    print(*(line for line in text.splitlines() if "_total" in line and line[0] != "#"), sep="\n")
    checked = subprocess.run(["promtool", "check", "metrics"], input=text, text=True, check=False)
    return [
        verdict(f"the same memory after 10,000 and 100,000 calls ({few} and {many} KiB)", many <= 1.1 * few),
        verdict("promtool accepts the file", checked.returncode == 0),
    ]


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
    sys.exit(run_part(__doc__, counted, scale, watch, cpus, metrics))
