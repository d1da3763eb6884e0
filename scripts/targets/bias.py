#!/usr/bin/env python3
"""How far mrbench's medians lie from the bare C loop's, in instructions, within one counted boot."""

import statistics
import sys
import tempfile
from pathlib import Path

from common import BARE, build, mrbench, provenance, summary, verdict

MODES = ["plain", "odp", "contiguous"]
SIZES = [4 << 10, 1 << 20, 16 << 20]
REPEATS = 5
GUEST = """
for repeat in $(seq "$2"); do for mode in $3; do for size in $4; do
    FIXED_LAYOUT=1 "$1" rxe0 "$mode" "$size" 31 > "$mode-$size-$repeat.bare"
    mrbench -q --modes "$mode" -s "$size" -n 31 -o "$mode-$size-$repeat" > /dev/null
done; done; done
"""


def main() -> int:
    build()
    worst = 0.0
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        words = [BARE, str(REPEATS), " ".join(MODES), " ".join(map(str, SIZES))]
        mrbench("lab", "--counted", "--", "sh", "-ec", GUEST, "bias", *words, folder=folder)
        print(f"{'mode':<11}{'bytes':>9} {'op':<6}{'bare C':>10}{'mrbench':>10}{'bias':>8}")
        for mode in MODES:
            for size in SIZES:
                runs = [folder / f"{mode}-{size}-{repeat}" for repeat in range(1, REPEATS + 1)]
                for column, op in enumerate(["reg", "dereg"]):
                    rows = [row for run in runs for row in summary(run) if row["op"] == op]
                    ours = statistics.median(float(row["median_ns"]) for row in rows)
                    bare = statistics.median(
                        int(run.with_suffix(".bare").read_text().split()[column]) for run in runs
                    )
                    worst = max(worst, abs(ours / bare - 1))
                    print(f"{mode:<11}{size:>9} {op:<6}{bare:>10.0f}{ours:>10.0f}{ours / bare - 1:>+8.2%}")
    print(provenance(rows[0]))
    return 0 if verdict(f"bias within 0.5% (worst {worst:.2%})", worst <= 0.005) else 1


if __name__ == "__main__":
    sys.exit(main())
