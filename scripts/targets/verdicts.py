#!/usr/bin/env python3
"""Whether compare's verdicts can be trusted. Run it on an idle machine.

native: false alarms among identical sweeps, and a real tenfold change.
counted: two boots of one kernel, fork protection, and Linux 6.1 against 6.12.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path
from typing import Any

from common import MRBENCH, build, mrbench, provenance, summary, verdict

COMPARISONS = 20


def compare(base: Path, new: Path, *options: str) -> Any:
    command = [MRBENCH, "compare", str(base), str(new), "--format", "json", *options]
    return json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=False).stdout)


def ratio(comparison: Any, size: int) -> float:
    cells = comparison["cells"]
    return next(
        float(c["ratio"]) for c in cells if (c["mode"], c["op"], c["size_bytes"]) == ("plain", "reg", size)
    )


def native(folder: Path) -> list[bool]:
    runs = [folder / f"native-{index}" for index in range(COMPARISONS + 1)]
    for run in runs:
        mrbench("sweep", "-q", "-o", run)
    pairs = [(runs[index], runs[index + 1]) for index in range(COMPARISONS)]
    same = Counter(compare(*pair)["verdict"] for pair in pairs)
    real = Counter(compare(*pair, "--modes", "contiguous:plain")["verdict"] for pair in pairs)
    print(provenance(summary(runs[0])[0]))
    print(f"identical sweeps: {dict(same)}\ncontiguous against plain: {dict(real)}")
    return [
        verdict("at most 1 false regression", same["regression"] <= 1),
        verdict("under half too noisy", same["too noisy to tell"] < COMPARISONS / 2),
        verdict("the real change is called every time", real["regression"] == COMPARISONS),
    ]


def counted(folder: Path) -> list[bool]:
    def boot(name: str, kernel: str, *prefix: str) -> Path:
        mrbench("lab", "--counted", "-k", kernel, "--", *prefix, "mrbench", "-q", "-o", name, folder=folder)
        print(f"{name}: {provenance(summary(folder / name)[0])}")
        return folder / name

    first = boot("first", "6.12")
    again = compare(first, boot("again", "6.12"))
    fork = compare(first, boot("fork-safe", "6.12", "env", "RDMAV_FORK_SAFE=1"))
    kernels = compare(boot("older", "6.1"), first)
    cell = max(again["cells"], key=lambda cell: abs(cell["ratio"] - 1))
    worst = f"{cell['ratio'] - 1:+.1%}, {cell['mode']} {cell['op']} of {cell['size_bytes']} B"
    small, large = ratio(kernels, 4096), [ratio(kernels, 1 << power) for power in range(21, 31)]
    return [
        verdict(f"two boots agree (worst cell {worst})", again["verdict"] == "no regression"),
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


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("part", choices=["native", "counted"])
    part = native if parser.parse_args().part == "native" else counted
    build()
    with tempfile.TemporaryDirectory() as folder:
        return 0 if all(part(Path(folder))) else 1


if __name__ == "__main__":
    sys.exit(main())
