#!/usr/bin/env python3
"""The share of a decode step that sampling a 152,000-token vocabulary takes.

    measure_sampling.py build qwen2.5-0.5b.gguf

The build needs `suri` and `sampler_probe`. The two alternate, and each share is a median of pairs.
"""

import argparse
import json
import statistics
import subprocess
from collections import defaultdict
from pathlib import Path


def main() -> None:
    p = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    p.add_argument("build", type=Path)
    p.add_argument("model")
    p.add_argument("--threads", default="2")
    p.add_argument("--rounds", type=int, default=5)
    args = p.parse_args()
    flags = ["-m", args.model, "-o", "json", "-t", args.threads, "-p", "0", "-n", "32", "-r", "1"]
    pairs: dict[str, list[tuple[float, float]]] = defaultdict(list)
    for _ in range(args.rounds):
        (decode,) = json.loads(subprocess.check_output([args.build / "suri", "bench", *flags]))
        step = 1e6 / decode["avg_ts"]
        for line in subprocess.check_output([args.build / "sampler_probe"], text=True).splitlines():
            settings, logits, time = line.split("\t")
            pairs[f"{settings}; {logits} logits"].append((float(time), step))
    for name, rounds in sorted(pairs.items()):
        micros, step = (statistics.median(column) for column in zip(*rounds, strict=True))
        share = statistics.median(ours / whole for ours, whole in rounds)
        print(f"{name}: {micros:.0f} µs, {share:.2%} of a step of {step / 1e3:.1f} ms")


if __name__ == "__main__":
    main()
