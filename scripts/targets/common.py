"""What the target benchmarks share: building, running, and reading a summary."""

import csv
import subprocess
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
MRBENCH = str(ROOT / "target/release/mrbench")
BARE = str(ROOT / "target/bare")


def build() -> None:
    """Build mrbench, and the bare C loop that it is measured against."""
    subprocess.run(["cargo", "build", "--release", "--quiet", "--target-dir", "target"], cwd=ROOT, check=True)
    subprocess.run(["cc", "-O2", "benches/bare.c", "-o", BARE, "-libverbs"], cwd=ROOT, check=True)


def output(*command: str | Path, folder: Path = ROOT) -> str:
    """Run a command that must succeed, and return what it printed."""
    return subprocess.run(command, cwd=folder, check=True, stdout=subprocess.PIPE, text=True).stdout


def mrbench(*args: str | Path, folder: Path = ROOT) -> str:
    return output(MRBENCH, *args, folder=folder)


def summary(run: Path) -> list[dict[str, str]]:
    with (run / "summary.csv").open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def provenance(row: dict[str, str]) -> str:
    return f"{row['device']}, kernel {row['kernel']}, {row['clock']} clock"


def verdict(target: str, met: bool) -> bool:
    print(f"{'met' if met else 'MISSED'}: {target}")
    return met
