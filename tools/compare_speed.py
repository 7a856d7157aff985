#!/usr/bin/env python3
"""Speed of one benchmark command over the best of others, measured in alternating rounds.

    compare_speed.py model.gguf "build/suri bench" "llama-bench -fa 1 -rtr 1" "llama-bench -fa 1"

All must take llama-bench's -m -p -n -t -r and print its `-o json`. Shared machines drift by 40%
within minutes, so only the median of paired ratios means anything.
"""

import argparse
import json
import shlex
import statistics
import subprocess
import sys
from typing import Any

# A benchmark's row for each phase, "prefill" or "decode".
Report = dict[str, dict[str, Any]]


def run_benchmark(command: list[str]) -> Report:
    out = subprocess.run([*command, "-o", "json"], capture_output=True, text=True, check=True)
    return {"decode" if row["n_gen"] else "prefill": row for row in json.loads(out.stdout)}


def ratio_to_best(rounds: list[list[Report]], phase: str) -> tuple[float, int]:
    """The first report's median ratio to the strongest of the others, and that one's index."""
    return min(
        (statistics.median(r[0][phase]["avg_ts"] / r[peer][phase]["avg_ts"] for r in rounds), peer)
        for peer in range(1, len(rounds[0]))
    )


def main() -> int:
    p = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    p.add_argument("model")
    p.add_argument("ours")
    p.add_argument("peers", nargs="+")
    p.add_argument("--flags", default="-t 2 -p 512 -n 32 -r 1", help="given to all")
    p.add_argument("--rounds", type=int, default=5)
    p.add_argument("--prefill", type=float, default=0, help="exit 1 below this ratio")
    p.add_argument("--decode", type=float, default=0, help="exit 1 below this ratio")
    args = p.parse_args()
    flags = ["-m", args.model, *shlex.split(args.flags)]
    commands = [[*shlex.split(command), *flags] for command in [args.ours, *args.peers]]
    rounds = [[run_benchmark(command) for command in commands] for _ in range(args.rounds)]
    results, too_slow = [], False
    for phase in rounds[0][1]:
        ratio, peer = ratio_to_best(rounds, phase)
        rate = statistics.median(reports[peer][phase]["avg_ts"] for reports in rounds)
        results.append(f"{phase} {ratio:.2f}x (peer {rate:.1f} t/s)")
        too_slow |= ratio < getattr(args, phase)
    print("; ".join(results))
    return int(too_slow)


if __name__ == "__main__":
    sys.exit(main())
