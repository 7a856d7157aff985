#!/usr/bin/env python3
"""Measures the table of docs/performance.md against ik_llama.cpp, and draws its chart.

    speed_table.py FOLDER PATH/llama-bench

FOLDER keeps the synthetic models, about 15 GB, and each case's rounds as JSON. A case that has its
rounds there is not measured again, so delete the JSON files after a change.
"""

import argparse
import json
import shlex
import statistics
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from compare_speed import ratio_to_best, run_benchmark
from speed_chart import Ratios, draw_chart

TOOLS = Path(__file__).parent
THREADS = "2"
PEER_SETTINGS = ["-fa 1 -rtr 1", "-fa 1"]
# The limit of machine_limits.cpp that a weight type's products have, if it is not "narrow".
PRODUCT_LIMITS = {"Q8_0": "wide", "IQ4_XS": "wide", "F16": "float"}


@dataclass
class Case:
    shape: str
    weights: str
    remark: str = ""
    synth_flags: str = ""
    flags: str = "-p 512 -n 32"
    peer_flags: str = ""  # if they differ
    # A round takes minutes, so only the peer's setting that wins the first goes on to the others.
    is_long: bool = False

    @property
    def name(self) -> str:
        return ", ".join(filter(None, [f"{self.shape} {self.weights}", self.remark]))


CASES = [
    Case("llama3.2-1b", "Q4_K_M"),
    Case("llama3-8b", "Q4_K_M", flags="-p 128 -n 8"),
    Case("llama3.2-1b", "Q8_0"),
    Case("qwen2.5-0.5b", "Q4_K_M"),
    Case("nomic-embed", "Q8_0", flags="-p 512 -n 0", peer_flags="-p 512 -n 0 -embd 1"),
    *(Case("llama3.2-1b", weights) for weights in ["Q4_0", "Q5_1", "Q5_K_M", "IQ4_XS", "F16"]),
    Case("llama3.2-1b", "IQ2_XS", flags="-p 128 -n 16"),
    Case("qwen3-30b-a3b", "Q4_K_M", "4 layers", synth_flags="--set layers=4"),
    Case("llama3.2-1b", "Q4_K_M", "4,096-token prompt", flags="-p 4096 -n 0", is_long=True),
    Case(
        "llama3.2-1b",
        "Q4_K_M",
        "after 4,096 tokens",
        flags="-p 0 -n 32 -d 4096",
        peer_flags="-p 0 -n 0 -gp 4096,32",
        is_long=True,
    ),
]


def model_for(case: Case, folder: Path) -> Path:
    path = folder / f"{case.shape}-{case.weights}.gguf"
    if not path.exists():
        unfinished = path.with_suffix(".part")
        synth = [sys.executable, str(TOOLS / "synth_gguf.py"), case.shape, case.weights]
        subprocess.run([*synth, str(unfinished), *shlex.split(case.synth_flags)], check=True)
        unfinished.rename(path)
    return path


def measure(case: Case, model: Path, build: Path, peer: str, count: int) -> list[dict[str, Any]]:
    common = ["-m", str(model), "-t", THREADS, "-r", "1"]
    # The peer warms up on one token, where suri would on the whole prompt.
    ours = [str(build / "suri"), "bench", "--device", "cpu", "--no-warmup", "--profile"]
    commands = [[*ours, *common, *shlex.split(case.flags)]] + [
        [peer, *common, *shlex.split(f"{settings} {case.peer_flags or case.flags}")]
        for settings in PEER_SETTINGS
    ]
    rounds = []
    for _ in range(count):
        limits = json.loads(subprocess.check_output([build / "machine_limits", THREADS]))
        reports = [run_benchmark(command) for command in commands]
        if case.is_long:
            (phase,) = reports[0]
            _, winner = ratio_to_best([reports], phase)
            commands, reports = [commands[0], commands[winner]], [reports[0], reports[winner]]
        rounds.append({"limits": limits, "reports": reports})
    return rounds


def share_of_limit(case: Case, row: dict[str, Any], limits: dict[str, float]) -> float:
    """The time that decoding's bytes, or prefill's products, take at best, over the time taken."""
    best = 0.0
    for operation in row["profile"]:
        if row["n_gen"]:
            # The profile holds one more step: the one that gives the first token.
            timed = row["n_gen"] / (row["n_gen"] + 1)
            pace = timed * operation["gb_per_second"] * 1e9 / limits["bytes"]
        else:
            is_attention = operation["operation"] == "attention"
            limit = "float" if is_attention else PRODUCT_LIMITS.get(case.weights, "narrow")
            pace = operation["multiply_adds_per_second"] / limits[limit]
        best += operation["seconds"] * pace
    return float(best / (row["avg_ns"] / 1e9))


def summarize(case: Case, rounds: list[dict[str, Any]]) -> tuple[Ratios, str]:
    """The case's ratios, and its line of the table."""
    reports = [r["reports"] for r in rounds]
    ratios = {phase: ratio_to_best(reports, phase)[0] for phase in reports[0][0]}
    cells = [case.name]
    for phase in ["prefill", "decode"]:
        if phase not in ratios:
            cells += ["", ""]
            continue
        shares = [share_of_limit(case, r["reports"][0][phase], r["limits"]) for r in rounds]
        cells += [f"{ratios[phase]:.2f}x", f"{statistics.median(shares):.0%}"]
    return ratios, f"| {' | '.join(cells)} |"


def main() -> None:
    p = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    p.add_argument("folder", type=Path)
    p.add_argument("peer", help="ik_llama.cpp's llama-bench")
    p.add_argument("--build", type=Path, default=Path("build"))
    p.add_argument("--rounds", type=int, default=3)
    p.add_argument("--chart", type=Path, default=TOOLS.parent / "docs/speed.svg")
    args = p.parse_args()
    args.folder.mkdir(parents=True, exist_ok=True)
    print("| Model | Prefill | Of the limit | Decoding | Of the limit |\n|---|---|---|---|---|")
    chart = {}
    for case in CASES:
        record = args.folder / f"{case.name}.json"
        if not record.exists():
            model = model_for(case, args.folder)
            rounds = measure(case, model, args.build, args.peer, args.rounds)
            record.write_text(json.dumps(rounds))
        chart[case.name], line = summarize(case, json.loads(record.read_text()))
        print(line, flush=True)
    args.chart.write_text(draw_chart(chart))


if __name__ == "__main__":
    main()
