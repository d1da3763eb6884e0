#!/usr/bin/env python3
"""Whether `startup --size 8G` foretells what a C program then takes for the real 8 GiB, on io_uring."""

import json
import statistics
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

from common import MIB, ROOT, build, mrbench, output, provenance, summary, verdict

SIZE = 8192 * MIB
RECIPE = ROOT / "target/recipe"
# Chosen beforehand: the usual program, the worst case, and the usual cure.
NAMED = [("plain", "touch", 1), ("shm", "registration", 1), ("contiguous", "populate", 2)]


def key(recipe: Any) -> tuple[str, str, int]:
    return recipe["mode"], recipe["faults"], recipe["threads"]


def follow(recipe: Any) -> int:
    # io_uring lets go of a dead process's pages a moment later.
    time.sleep(0.5)
    # io_uring takes at most 1 GiB in one buffer.
    chunk = 1024 * MIB if recipe["one_region_each"] else recipe["chunk_bytes"]
    return int(output(RECIPE, *map(str, [*key(recipe), chunk, SIZE])))


def main() -> int:
    build()
    output("cc", "-O2", "-pthread", "scripts/targets/recipe.c", "-o", RECIPE)
    with tempfile.TemporaryDirectory() as folder:
        started = time.monotonic()
        printed = mrbench("startup", "-q", "-d", "io_uring", "--size", "8G", "--format", "json", "-o", folder)
        seconds = time.monotonic() - started
        print(provenance(summary(Path(folder))[0]))
    ranked = json.loads(printed)["runs"][0]["ranking"]["recipes"]
    ranked = [recipe for recipe in ranked if recipe["mode"] in ("plain", "contiguous", "shm", "shm-huge")]
    tries = [[follow(recipe)] for recipe in ranked]
    named = [next(index for index, recipe in enumerate(ranked) if key(recipe) == one) for one in NAMED]
    contenders = [index for index, times in enumerate(tries) if times[0] < 1.5 * min(tries)[0]]
    for index in sorted({0, *named, *contenders}) * 2:
        tries[index].append(follow(ranked[index]))
    real = [statistics.median(times) for times in tries]
    errors = [recipe["ns"] / ns - 1 for recipe, ns in zip(ranked, real, strict=True)]
    for recipe, ns, error in zip(ranked, real, errors, strict=True):
        name = f"{key(recipe)}, {recipe['chunk_bytes'] // MIB} MiB"
        print(f"{name:<46}{recipe['ns'] / 1e9:6.2f} s predicted, {ns / 1e9:6.2f} s, {error:+.0%}")
    in_range = sum(
        recipe["low_ns"] <= ns <= recipe["high_ns"] for recipe, ns in zip(ranked, real, strict=True)
    )
    print(f"{in_range} of {len(ranked)} lie in their range")
    sample = max(recipe["sample_bytes"] for recipe in ranked)
    met = [
        verdict(
            f"within a minute, on at most 1 GiB ({seconds:.0f} s, {sample // MIB} MiB)",
            seconds <= 60 and sample <= 1024 * MIB,
        ),
        *(
            verdict(f"{key(ranked[at])} within 25% ({errors[at]:+.0%})", abs(errors[at]) <= 0.25)
            for at in named
        ),
        verdict(
            f"its best is within 15% of the real best ({real[0] / min(real) - 1:+.0%})",
            real[0] <= 1.15 * min(real),
        ),
    ]
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
