#!/usr/bin/env python3
"""How far mrbench's medians lie from the bare C loop's, when the two take turns.

private, shared: in instructions, within one counted boot.
criterion: like private, for the program that `cargo bench` runs.
cuda: in time, on a host with a GPU. There it needs only target/release/mrbench and target/bare.
"""

import argparse
import shutil
import statistics
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

from common import BARE, MIB, MRBENCH, build, harness, mrbench, output, provenance, summary, verdict


@dataclass
class Part:
    device: str
    kinds: list[tuple[str, str]]  # mode and state
    sizes: list[int]
    repeats: int
    target: float
    under_criterion: bool = False


SIZES = [4096, MIB, 16 * MIB]
PARTS = {
    "private": Part("rxe0", [(mode, "touched") for mode in ("plain", "odp", "contiguous")], SIZES, 5, 0.005),
    "criterion": Part(
        "rxe0", [(mode, "touched") for mode in ("plain", "odp", "contiguous")], SIZES, 5, 0.005, True
    ),
    "shared": Part("rxe0", [("shm", "touched"), ("shm", "attached")], SIZES, 5, 0.01),
    "cuda": Part("cuda", [("plain", "touched")], [4096, MIB, 1024 * MIB], 9, 0.05),
}


def script(part: Part) -> str:
    """It takes the C loop and mrbench as its arguments."""
    lines = []
    for repeat in range(part.repeats):
        for mode, state in part.kinds:
            for size in part.sizes:
                name = f"{mode}-{state}-{size}-{repeat}"
                variables = "ATTACHED=1 " * (state == "attached") + "COUNTED=1 " * (part.device == "rxe0")
                flags = (
                    f"-d {part.device} --modes {mode} --state {state} -s {size} -n 31 --rounds 1 --no-copy"
                )
                lines.append(f'{variables}"$1" {part.device} {mode} {size} 31 > {name}.bare')
                if part.under_criterion:
                    settings = (
                        f"MRBENCH_MODES={mode} MRBENCH_SIZES={size} MRBENCH_OUT={name} CRITERION_HOME=."
                    )
                    lines.append(f'{settings} "$2" --bench --discard-baseline > /dev/null 2>&1')
                else:
                    lines.append(f'"$2" -q {flags} -o {name} > /dev/null')
    return "\n".join(lines)


def worst_bias(part: Part, folder: Path) -> float:
    worst = 0.0
    print(f"{'mode':<11}{'state':<9}{'bytes':>11} {'op':<6}{'bare C':>10}{'mrbench':>10}{'bias':>8}")
    for mode, state in part.kinds:
        for size in part.sizes:
            runs = [folder / f"{mode}-{state}-{size}-{repeat}" for repeat in range(part.repeats)]
            for column, op in enumerate(["reg", "dereg"]):
                rows = [row for run in runs for row in summary(run) if row["op"] == op]
                ours = statistics.median(float(row["median_ns"]) for row in rows)
                bare = statistics.median(
                    int(run.with_suffix(".bare").read_text().split()[column]) for run in runs
                )
                bias = ours / bare - 1
                worst = max(worst, abs(bias))
                print(f"{mode:<11}{state:<9}{size:>11} {op:<6}{bare:>10.0f}{ours:>10.0f}{bias:>+8.2%}")
    print(provenance(rows[0]))
    return worst


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("part", choices=PARTS, nargs="?", default="private")
    part = PARTS[parser.parse_args().part]
    if shutil.which("cargo"):
        build()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "turns.sh").write_text(script(part))
        command = ["sh", "-e", "turns.sh", BARE, harness() if part.under_criterion else MRBENCH]
        if part.device == "rxe0":
            mrbench("lab", "--counted", "--", *command, folder=folder)
        else:
            output(*command, folder=folder)
        worst = worst_bias(part, folder)
    return 0 if verdict(f"bias within {part.target:.1%} (worst {worst:.2%})", worst <= part.target) else 1


if __name__ == "__main__":
    sys.exit(main())
