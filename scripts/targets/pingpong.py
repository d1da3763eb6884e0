#!/usr/bin/env python3
"""A warm 4 KiB ping-pong iteration against ibv_rc_pingpong's, in instructions, in one counted boot.

Both run as two processes with -e, since on the guest's one CPU polling would count the spinning.
"""

import re
import statistics
import sys
import tempfile
from pathlib import Path

from common import build, mrbench, provenance, summary, verdict

REPEATS = 3
GUEST = """
# Idle time races ahead in a counted guest, hence the long timeout.
listening() { until grep -qs ':4853 0*:0000 0A' /proc/net/tcp /proc/net/tcp6; do sleep 0.1; done; }
ours="mrbench pingpong -q -e -m 1024 -n 3000 --timeout 24h"
for repeat in $(seq "$1"); do
    ibv_rc_pingpong -g 1 -e -m 1024 -n 3000 >/dev/null & listening
    ibv_rc_pingpong -g 1 -e -m 1024 -n 3000 127.0.0.1 >"theirs-$repeat"; wait
    $ours --bind 127.0.0.1 --out "server-$repeat" >/dev/null 2>&1 & listening
    $ours 127.0.0.1 --out "client-$repeat" >/dev/null; wait
done
"""


def main() -> int:
    build()
    with tempfile.TemporaryDirectory() as name:
        folder, repeats = Path(name), range(1, REPEATS + 1)
        mrbench("lab", "--counted", "--", "sh", "-ec", GUEST, "pingpong", str(REPEATS), folder=folder)
        printed = "".join((folder / f"theirs-{repeat}").read_text() for repeat in repeats)
        theirs = statistics.median(1000 * float(us) for us in re.findall(r"([\d.]+) usec/iter", printed))
        trip, cycle = (
            statistics.median(float(summary(folder / f"{end}-{repeat}")[0]["mean_ns"]) for repeat in repeats)
            for end in ("client", "server")
        )
        print(provenance(summary(folder / "client-1")[0]))
    print(f"ibv_rc_pingpong {theirs:.0f}, round trip {trip:.0f}, whole iteration with checks {cycle:.0f}")
    target = f"at most 1.05 times (round trip {trip / theirs:.3f}, whole iteration {cycle / theirs:.3f})"
    return 0 if verdict(target, trip <= 1.05 * theirs) else 1


if __name__ == "__main__":
    sys.exit(main())
