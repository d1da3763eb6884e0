"""What the target benchmarks share: building, running, and reading a summary."""

import argparse
import csv
import json
import os
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

MIB = 1 << 20
ROOT = Path(__file__).resolve().parents[2]
MRBENCH = str(ROOT / "target/release/mrbench")
BARE = str(ROOT / "target/bare")
STRETCH = str(ROOT / "target/stretch.so")
AGED = str(ROOT / "target/aged")


def build() -> None:
    """Build mrbench, the bare C loop that it is measured against, and the programs that disturb it."""
    subprocess.run(["cargo", "build", "--release", "--quiet", "--target-dir", "target"], cwd=ROOT, check=True)
    subprocess.run(["cc", "-O2", "benches/bare.c", "-o", BARE, "-libverbs", "-ldl"], cwd=ROOT, check=True)
    output("cc", "-O2", "-shared", "-fPIC", "scripts/targets/stretch.c", "-o", STRETCH, "-ldl")
    output("cc", "-O2", "tests/common/aged.c", "-o", AGED)


def harness() -> str:
    """Build the program that `cargo bench` runs, and return its path."""
    lines = output("cargo", "bench", "--quiet", "--no-run", "--message-format", "json").splitlines()
    built = (json.loads(line) for line in lines)
    return next(str(it["executable"]) for it in built if it.get("target", {}).get("kind") == ["bench"])


def output(*command: str | Path, folder: Path = ROOT) -> str:
    """Run a command that must succeed, and return what it printed."""
    return subprocess.run(command, cwd=folder, check=True, stdout=subprocess.PIPE, text=True).stdout


@dataclass
class Cost:
    seconds: float
    cpu: float
    peak: int  # bytes, in the largest process

    def __str__(self) -> str:
        return f"{self.seconds:.1f} s, {self.cpu:.2f} s of CPU, {self.peak / MIB:.0f} MiB"


def cost_of(command: list[str], variables: dict[str, str] | None = None) -> Cost:
    """Run a command that must succeed, and return what it took."""
    started, quiet = time.monotonic(), subprocess.DEVNULL
    child = subprocess.Popen(
        command, cwd=ROOT, env=os.environ | (variables or {}), stdout=quiet, stderr=quiet
    )
    _, status, usage = os.wait4(child.pid, 0)
    if status:
        raise subprocess.CalledProcessError(os.waitstatus_to_exitcode(status), command)
    return Cost(time.monotonic() - started, usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024)


def mrbench(*args: str | Path, folder: Path = ROOT) -> str:
    return output(MRBENCH, *args, folder=folder)


def as_json(*args: str | Path) -> Any:
    """Run a mrbench command whose exit code is its verdict, and return what it found."""
    done = subprocess.run([MRBENCH, *args, "--format", "json"], stdout=subprocess.PIPE, check=False)
    return json.loads(done.stdout)


def stretched(percent: int) -> dict[str, str]:
    """The variables that make every call this much slower."""
    return {"LD_PRELOAD": STRETCH, "STRETCH": str(percent)}


@contextmanager
def busy_loop() -> Iterator[None]:
    with subprocess.Popen(["sh", "-c", "while :; do :; done"]) as loop:
        try:
            yield
        finally:
            loop.kill()


@contextmanager
def aged_memory() -> Iterator[None]:
    """Leave 2 GiB of the free memory in single pages and short runs, as on a host that has run for weeks."""
    with subprocess.Popen([AGED, "2048"], stdout=subprocess.PIPE) as holder:
        try:
            if not holder.stdout or not holder.stdout.readline():
                raise SystemExit("cannot age the memory; run this as root")
            yield
        finally:
            holder.kill()


def summary(run: Path) -> list[dict[str, str]]:
    with (run / "summary.csv").open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def provenance(row: dict[str, str]) -> str:
    return f"{row['device']}, kernel {row['kernel']}, {row['clock']} clock"


def verdict(target: str, met: bool) -> bool:
    print(f"{'met' if met else 'MISSED'}: {target}")
    return met


def run_part(description: str | None, *parts: Callable[[Path], list[bool]]) -> int:
    """Run the part that the command line names, in a folder of its own. Returns the exit code."""
    named = {part.__name__: part for part in parts}
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("part", choices=named)
    parser.add_argument("--keep", type=Path, metavar="DIR", help="leave what it makes in this new folder")
    args = parser.parse_args()
    build()
    with tempfile.TemporaryDirectory() as scratch:
        folder = (args.keep or Path(scratch)).resolve()
        folder.mkdir(parents=True, exist_ok=True)
        return 0 if all(named[args.part](folder)) else 1
