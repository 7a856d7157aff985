#!/usr/bin/env python3
"""Measures the table of docs/performance.md against its two peers, and draws its chart.

    speed_table.py FOLDER IK/llama-bench LLAMA_CPP/llama-bench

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
IK_SETTINGS = ["-fa 1 -rtr 1", "-fa 1"]
LLAMA_CPP_SETTINGS = "-fa 1 --no-warmup"
# The limit of machine_limits.cpp that a weight type's products have, if it is not "narrow".
PRODUCT_LIMITS = {"Q8_0": "wide", "IQ4_XS": "wide", "BF16": "brain"}


@dataclass
class Case:
    shape: str
    weights: str
    remark: str = ""
    synth_flags: str = ""
    flags: str = "-p 512 -n 32"
    # The peers' flags, if they differ.
    ik_flags: str = ""
    llama_cpp_flags: str = ""
    # A round takes minutes, so only the setting of ik that wins the first goes on to the others.
    is_long: bool = False

    @property
    def name(self) -> str:
        return ", ".join(filter(None, [f"{self.shape} {self.weights}", self.remark]))


EMBED = "-p 512 -n 0 -embd 1"
CASES = [
    Case("llama3.2-1b", "Q4_K_M"),
    Case("llama3-8b", "Q4_K_M", flags="-p 128 -n 8"),
    Case("llama3.2-1b", "Q8_0"),
    Case("qwen2.5-0.5b", "Q4_K_M"),
    Case("nomic-embed", "Q8_0", flags="-p 512 -n 0", ik_flags=EMBED, llama_cpp_flags=EMBED),
    Case("llama3.2-1b", "BF16", flags="-p 256 -n 16"),
    *(Case("llama3.2-1b", kind, flags="-p 256 -n 32") for kind in ["IQ2_XS", "IQ3_S", "IQ4_XS"]),
    Case("qwen3-30b-a3b", "Q4_K_M", "4 layers", synth_flags="--set layers=4"),
    Case("llama3.2-1b", "Q4_K_M", "4,096-token prompt", flags="-p 4096 -n 0", is_long=True),
    Case(
        "llama3.2-1b",
        "Q4_K_M",
        "after 4,096 tokens",
        flags="-p 0 -n 32 -d 4096",
        ik_flags="-p 0 -n 0 -gp 4096,32",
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


def measure(case: Case, model: Path, args: argparse.Namespace) -> list[dict[str, Any]]:
    """Each round's limits, and its reports: suri's, then ik's, and last llama.cpp's."""

    def command(program: str, flags: str) -> list[str]:
        return [program, *shlex.split(flags), "-m", str(model), "-t", THREADS, "-r", "1"]

    # ik warms up on one token, where the others would on the whole prompt.
    ours = f"bench --device {args.device} --no-warmup --profile {case.flags}"
    commands = [
        command(str(args.build / "suri"), ours),
        *(command(args.ik, f"{flags} {case.ik_flags or case.flags}") for flags in IK_SETTINGS),
        command(args.llama_cpp, f"{LLAMA_CPP_SETTINGS} {case.llama_cpp_flags or case.flags}"),
    ]
    rounds = []
    for _ in range(args.rounds):
        limits = json.loads(subprocess.check_output([args.build / "machine_limits", THREADS]))
        reports = [run_benchmark(command) for command in commands]
        if case.is_long:
            (phase,) = reports[0]
            kept = [0, ratio_to_best([reports[:-1]], phase)[1], -1]
            commands, reports = [commands[i] for i in kept], [reports[i] for i in kept]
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
    """The case's ratios over ik, and its line of the table."""
    with_ik = [r["reports"][:-1] for r in rounds]
    with_llama_cpp = [[r["reports"][0], r["reports"][-1]] for r in rounds]
    ratios = {}
    cells = [case.name]
    for phase in ["prefill", "decode"]:
        if phase not in with_ik[0][0]:
            cells += ["", "", ""]
            continue
        ratios[phase], best = ratio_to_best(with_ik, phase)
        rate = statistics.median(reports[best][phase]["avg_ts"] for reports in with_ik)
        shares = [share_of_limit(case, r["reports"][0][phase], r["limits"]) for r in rounds]
        cells += [
            f"{ratios[phase]:.2f}x ({rate:.3g})",
            f"{ratio_to_best(with_llama_cpp, phase)[0]:.2f}x",
            f"{statistics.median(shares):.0%}",
        ]
    return ratios, f"| {' | '.join(cells)} |"


def main() -> None:
    p = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    p.add_argument("folder", type=Path)
    p.add_argument("ik", help="ik_llama.cpp's llama-bench")
    p.add_argument("llama_cpp", help="llama.cpp's llama-bench")
    p.add_argument("--device", default="cpu", help="such as cpu:avx2")
    p.add_argument("--build", type=Path, default=Path("build"))
    p.add_argument("--rounds", type=int, default=3)
    p.add_argument("--chart", type=Path, default=TOOLS.parent / "docs/speed.svg")
    args = p.parse_args()
    args.folder.mkdir(parents=True, exist_ok=True)
    others = "Over llama.cpp | Of the limit"
    print(f"| Model | Prefill, over ik | {others} | Decoding, over ik | {others} |")
    print("|---" * 7 + "|")
    chart = {}
    for case in CASES:
        record = args.folder / f"{case.name}.json"
        if not record.exists():
            rounds = measure(case, model_for(case, args.folder), args)
            record.write_text(json.dumps(rounds))
        chart[case.name], line = summarize(case, json.loads(record.read_text()))
        print(line, flush=True)
    args.chart.write_text(draw_chart(chart))


if __name__ == "__main__":
    main()
