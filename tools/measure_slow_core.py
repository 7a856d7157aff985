#!/usr/bin/env python3
"""How much two threads lose when one of their cores is shared with a busy process.

    measure_slow_core.py model.gguf build/suri other/suri

Each round runs `suri bench` three ways: on two free cores, on one free core, and on two cores while
a busy loop is pinned to the second. A fair scheduler leaves a core and a half, so the ideal is 0.75
of the undisturbed speed and 1.5 times one thread's. Below 1.0 of one thread, the slow core does
harm. Run it on an idle machine. It prints the medians of paired ratios, and their ranges.
"""

import argparse
import os
import shlex
import statistics
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from compare_speed import Report, run_benchmark


class Round(NamedTuple):
    undisturbed: Report
    one_thread: Report
    disturbed: Report


def two_cores() -> list[int]:
    """Two allowed processors that are not hardware threads of one core."""
    by_core: dict[str, int] = {}
    for cpu in sorted(os.sched_getaffinity(0)):
        siblings = Path(f"/sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list")
        by_core.setdefault(siblings.read_text() if siblings.exists() else str(cpu), cpu)
    if len(by_core) < 2:
        sys.exit("this measurement needs two cores")
    return list(by_core.values())[:2]


@contextmanager
def busy(cpu: int) -> Iterator[None]:
    # It ends by itself if this process is killed.
    loop = f"import os\nwhile os.getppid() == {os.getpid()}: sum(range(100000))"
    with subprocess.Popen([sys.executable, "-c", loop]) as process:
        try:
            os.sched_setaffinity(process.pid, {cpu})
            yield
        finally:
            process.kill()


def measure(command: list[str], shared_cpu: int) -> Round:
    undisturbed = run_benchmark([*command, "-t", "2"])
    one_thread = run_benchmark([*command, "-t", "1"])
    with busy(shared_cpu):
        return Round(undisturbed, one_thread, run_benchmark([*command, "-t", "2"]))


def ratios(reports: list[Report], baselines: list[Report], phase: str) -> str:
    pairs = zip(reports, baselines, strict=True)
    found = [report[phase]["avg_ts"] / baseline[phase]["avg_ts"] for report, baseline in pairs]
    return f"{statistics.median(found):.2f}x ({min(found):.2f} to {max(found):.2f})"


def main() -> None:
    p = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    p.add_argument("model")
    p.add_argument("programs", nargs="+", help="builds of suri, which take turns")
    p.add_argument("--flags", default="--device cpu -p 256 -n 64 -r 1", help="given to each bench")
    p.add_argument("--rounds", type=int, default=5)
    args = p.parse_args()
    cores = two_cores()
    os.sched_setaffinity(0, cores)
    flags = ["bench", "-m", args.model, *shlex.split(args.flags)]
    rounds = [
        [measure([program, *flags], cores[1]) for program in args.programs]
        for _ in range(args.rounds)
    ]

    print(
        "| Program | Phase | Undisturbed, tokens/s | Undisturbed over the first program "
        "| Disturbed over undisturbed | Disturbed over one thread |"
    )
    print("|---|---|---|---|---|---|")
    first = [results[0].undisturbed for results in rounds]
    for i, program in enumerate(args.programs):
        undisturbed = [results[i].undisturbed for results in rounds]
        one_thread = [results[i].one_thread for results in rounds]
        disturbed = [results[i].disturbed for results in rounds]
        for phase in undisturbed[0]:
            cells = [
                program,
                phase,
                f"{statistics.median(report[phase]['avg_ts'] for report in undisturbed):.1f}",
                ratios(undisturbed, first, phase),
                ratios(disturbed, undisturbed, phase),
                ratios(disturbed, one_thread, phase),
            ]
            print(f"| {' | '.join(cells)} |")


if __name__ == "__main__":
    main()
