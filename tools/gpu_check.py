#!/usr/bin/env python3
"""Checks suri on this machine's GPU, and writes a report that can be attached to a bug.

    gpu-check                     # every stage
    gpu-check conformance speed   # just those

It goes on past failures, and no stage takes more than nine minutes. It needs Python 3.11 with numpy
and PyYAML, and for the stage "speed" about 70 GB for synthetic models.
"""

import argparse
import itertools
import json
import re
import shutil
import sys
import tempfile
import time
import traceback
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from gpu_run import BUNDLE, CORES, Outcome, Run, Synthetic
from gpu_speed import (
    CAUSAL_LM,
    EXPERTS,
    LLAMA,
    ROWS,
    complete,
    loading,
    profile,
    server_on,
    serving,
    speed,
)

SETUPS = {
    "cuda": ["cuda", "cuda_sm_86", "cuda_sm_75"],
    "vulkan": ["vulkan", "vulkan_small", "vulkan_baseline"],
    "opencl": ["opencl", "opencl_small"],
}
SWITCHES = {"cuda": ["graphs", "overlap", "wgmma"], "vulkan": ["matrices"], "opencl": []}
# The tests that reach every kernel which uses shared memory. Looking for races is slow.
RACE_TESTS = ["WholeModels", "EveryWidthOfTile*", "EnoughTokens*", "ExpertsAlone*"]
RACE_TESTS += ["*Fused*", "DecodingStores*", "*BestLogits*"]
REPEATS = 20


def machine(run: Run) -> None:
    run.say(f"{CORES} cores.")
    outcomes = [run.suri("--version"), run.suri("devices")]
    if shutil.which("nvidia-smi"):
        outcomes.append(run.execute("nvidia-smi"))
    run.quote("\n".join(outcome.stdout + outcome.stderr for outcome in outcomes))


def run_tests(run: Run, what: str, setup: str, names: list[str], *wrapper: str) -> None:
    """Shares the tests between the cores. A test that is skipped has failed."""
    pattern = ":".join(f"*.{name}/{setup}" for name in (["NormAndGather"] if run.tiny else names))
    command = [*wrapper, BUNDLE / "backends_test", "--gtest_brief=1", f"--gtest_filter={pattern}"]

    def shard(index: int) -> Outcome:
        return run.execute(*command, GTEST_TOTAL_SHARDS=str(CORES), GTEST_SHARD_INDEX=str(index))

    with ThreadPoolExecutor(CORES) as pool:
        outcomes = list(pool.map(shard, range(CORES)))
    passed = sum(int(n) for o in outcomes for n in re.findall(r"PASSED  \] (\d+)", o.stdout))
    failed = [o.describe() for o in outcomes if not o.ok or "SKIPPED" in o.stdout]
    seconds = max(outcome.seconds for outcome in outcomes)
    summary = f"{what} on {setup} ({passed} tests passed, in {seconds:.0f} s)"
    run.judge(summary, passed > 0 and not failed, "\n\n".join(failed))


def conformance(run: Run) -> None:
    for device in run.devices:
        for setup in SETUPS[device]:
            run_tests(run, "conformance", setup, ["*"])


def sanitizer(run: Run) -> None:
    if "cuda" not in run.devices or run.tiny:
        run.say("- compute-sanitizer needs a real card, and CUDA.")
        return
    for tool, names in [("memcheck", ["*"]), ("racecheck", RACE_TESTS), ("synccheck", RACE_TESTS)]:
        wrapper = ["compute-sanitizer", f"--tool={tool}", "--error-exitcode=1", "--print-limit=4"]
        wrapper.append("--require-cuda-init=no")  # a core may get no test
        for setup in SETUPS["cuda"]:
            run_tests(run, tool, setup, names if setup == "cuda" else RACE_TESTS, *wrapper)


def models(run: Run) -> None:
    for device in run.devices:
        for model in (LLAMA, CAUSAL_LM):
            for layers in ("all", "2" if run.tiny else "16"):
                outcome = run.suri("check", run.path_of(model), "--device", device, "-ngl", layers)
                what = f"`suri check` of {model} on {device} with -ngl {layers}"
                run.judge(f"{what}, in {outcome.seconds:.0f} s", outcome.ok, outcome.describe())


def repeats(run: Run) -> None:
    """The same request again and again, and then once without each feature."""
    prompt, steps, count = (20, 2, 2) if run.tiny else (700, 48, REPEATS)

    def answer(address: str) -> str:
        reply = complete(address, 1, prompt, n_predict=steps, n_probs=10, temperature=0)
        return json.dumps(json.loads(reply)["completion_probabilities"])

    flags = ["--draft-max", "0", "-c", "2048"]
    for device, model in itertools.product(run.devices, [LLAMA, EXPERTS]):
        with server_on(run, device, *flags, model=model) as address:
            answers = {answer(address) for _ in range(count)}
        differ = f"there were {len(answers)} different answers"
        run.judge(
            f"{count} runs of {model} on {device} have the same bits", len(answers) == 1, differ
        )
        for switch in SWITCHES[device]:
            with server_on(run, device, *flags, model=model, SURI_GPU_WITHOUT=switch) as address:
                is_same = answer(address) in answers
            # Other instructions round differently, so for those the probe at load is the judge.
            if switch in ("wgmma", "matrices"):
                run.judge(f"{device} answers without {switch}", True)
            else:
                run.judge(f"{device} has those bits without {switch}", is_same, "they differ")


STAGES: dict[str, tuple[Callable[[Run], None], list[Synthetic]]] = {
    "machine": (machine, []),
    "conformance": (conformance, []),
    "sanitizer": (sanitizer, []),
    "models": (models, [LLAMA, CAUSAL_LM]),
    "repeats": (repeats, [LLAMA, EXPERTS]),
    "speed": (speed, [row.model for row in ROWS]),
    "loading": (loading, [LLAMA]),
    "serving": (serving, [LLAMA]),
    "profile": (profile, [LLAMA]),
}


def main() -> None:
    p = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    p.add_argument("stages", nargs="*", metavar="STAGE", help=", ".join(STAGES))
    p.add_argument("--device", action="append", choices=SETUPS, help="default: cuda and vulkan")
    p.add_argument("--report", type=Path, default=Path("gpu-report.md"))
    p.add_argument("--folder", type=Path, help="keeps the models; default: a temporary one")
    p.add_argument("--tiny", action="store_true", help="a rehearsal, for emulated devices")
    args = p.parse_args()
    if unknown := set(args.stages) - set(STAGES):
        p.error(f"there is no stage {min(unknown)}")
    stages = args.stages or list(STAGES)
    with tempfile.TemporaryDirectory() as temporary:
        folder = (args.folder or Path(temporary)).resolve()
        folder.mkdir(parents=True, exist_ok=True)
        run = Run(args.device or ["cuda", "vulkan"], args.tiny, folder, args.report)
        run.order(model for name in stages for model in STAGES[name][1])
        for name in stages:
            run.begin(name)
            started = time.monotonic()
            try:
                STAGES[name][0](run)
            except Exception:  # the other stages still have something to say
                run.judge(f"the stage {name}", False, traceback.format_exc())
            run.say(f"\nThis stage took {time.monotonic() - started:.0f} s.")
    run.say(f"\n**Checks that failed: {run.failures}.**")
    sys.exit(1 if run.failures else 0)


if __name__ == "__main__":
    main()
