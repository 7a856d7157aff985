#!/usr/bin/env python3
"""Speed of one benchmark command over another's, measured in alternating rounds.

    compare_speed.py model.gguf "build/suri bench" "PEER/llama-bench -fa 1 -rtr 1"

Both must take llama-bench's -m -p -n -d -t -r and print its `-o json`. Shared machines drift by 40%
within minutes, so only the median of paired ratios means anything.
"""

import argparse
import json
import shlex
import statistics
import subprocess
import sys


def rates(command: str, flags: list[str]) -> dict[str, float]:
    out = subprocess.run(
        [*shlex.split(command), *flags], capture_output=True, text=True, check=True
    )
    return {
        "prefill" if row["n_prompt"] else "decode": row["avg_ts"] for row in json.loads(out.stdout)
    }


def main() -> int:
    p = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    p.add_argument("model")
    p.add_argument("ours")
    p.add_argument("peer")
    p.add_argument("--flags", default="-t 2 -p 512 -n 32 -r 1", help="given to both")
    p.add_argument("--rounds", type=int, default=5)
    p.add_argument("--prefill", type=float, default=0, help="exit 1 below this ratio")
    p.add_argument("--decode", type=float, default=0, help="exit 1 below this ratio")
    args = p.parse_args()
    flags = ["-m", args.model, "-o", "json", *shlex.split(args.flags)]
    rounds = [(rates(args.ours, flags), rates(args.peer, flags)) for _ in range(args.rounds)]
    ratios = {
        phase: statistics.median(ours[phase] / peer[phase] for ours, peer in rounds)
        for phase in rounds[0][1]
    }
    print(
        "; ".join(
            f"{phase} {ratio:.2f}x (peer {statistics.median(r[1][phase] for r in rounds):.1f} t/s)"
            for phase, ratio in ratios.items()
        )
    )
    return int(any(ratio < getattr(args, phase) for phase, ratio in ratios.items()))


if __name__ == "__main__":
    sys.exit(main())
