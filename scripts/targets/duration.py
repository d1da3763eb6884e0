#!/usr/bin/env python3
"""How long the full sweeps take, on this machine and in the lab, and the sweep's peak memory."""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

from common import MIB, MRBENCH, ROOT, build, cost_of, provenance, summary, verdict


def measure(name: str, command: list[str], out: Path, limit: int) -> tuple[bool, int]:
    """Whether the command ended within the limit in seconds, and its largest process's peak bytes."""
    cost = cost_of(command, {"MRBENCH_OUT": str(out), "CRITERION_HOME": str(out.parent / "criterion")})
    target = f"{name} within {limit} s ({cost.seconds:.0f} s; {provenance(summary(out)[0])})"
    return verdict(target, cost.seconds <= limit), cost.peak


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=["native", "lab"])
    in_lab = parser.parse_args().part == "lab"
    build()
    subprocess.run(["cargo", "bench", "--no-run", "--quiet"], cwd=ROOT, check=True)
    lab = [MRBENCH, "lab", "--"] if in_lab else []
    with tempfile.TemporaryDirectory() as name:
        cli = Path(name, "cli")
        quick, peak = measure("mrbench sweep", [*lab, MRBENCH, "-o", str(cli)], cli, 300 if in_lab else 42)
        limits = {"scripts/bench": 120} if in_lab else {"cargo bench": 90}
        met = [quick]
        for line, limit in limits.items():
            run = Path(name, str(limit))
            met.append(measure(line, line.split(), run, limit)[0])
        if in_lab:
            rows = sum((row["status"], row["device"]) == ("ok", "rxe0") for row in summary(run))
            met.append(verdict(f"186 ok rows on rxe0 ({rows})", rows == 186))
    if not in_lab:
        extra = peak / MIB - 1024
        met.append(
            verdict(f"peak memory within 64 MiB of the largest buffer (+{extra:.0f} MiB)", extra <= 64)
        )
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
