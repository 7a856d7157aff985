"""The stages of gpu_check.py that measure: loading, memory, speed and where the time goes."""

import csv
import json
import random
import re
import shutil
import tempfile
import time
import urllib.request
from collections import defaultdict
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from gpu_run import BUNDLE, Run, Synthetic
from local_server import serve

LLAMA = Synthetic("llama3-8b", "Q4_K_M")
CAUSAL_LM = Synthetic("causallm-14b", "Q5_1")
EXPERTS = Synthetic("qwen3-30b-a3b", "Q4_K_M")


@dataclass
class Row:
    """One `suri bench`. A row with a `kind` is only for such a device."""

    model: Synthetic
    flags: str = "-p 512 -n 128"
    kind: str = "cuda"
    remark: str = ""
    variables: dict[str, str] = field(default_factory=dict)


ROWS = [
    Row(LLAMA, "-p 512,4096 -n 128", kind=""),
    Row(LLAMA, "-p 0 -n 128 -d 7680", kind=""),
    Row(LLAMA, "-p 0 -n 128 -d 128 --streams 4,8,16,64", kind=""),
    Row(LLAMA, "-p 512 -n 128 --streams 1,64 --deterministic", kind="", remark="deterministic"),
    Row(LLAMA, remark="sm_86 paths", variables={"SURI_CUDA_PATHS": "sm_86"}),
    Row(Synthetic("llama3-8b", "Q8_0")),
    Row(CAUSAL_LM),
    Row(Synthetic("gemma3-4b", "Q4_K_M")),
    Row(Synthetic("qwen2.5-0.5b", "Q4_K_M")),
    Row(EXPERTS),
    Row(Synthetic("nomic-embed", "Q8_0"), "-p 512 -n 0"),
    Row(Synthetic("qwen3.5-4b", "Q4_K_M")),
    Row(Synthetic("gemma4-e4b", "Q4_K_M")),
    Row(Synthetic("gpt-oss-20b", "MXFP4")),
]
# What a rehearsal has in place of each long run of tokens, or crowd of streams.
TINY_SIZES = {
    "512,4096": "20",
    "512": "20",
    "128": "2",
    "7680": "70",
    "4,8,16,64": "3",
    "1,64": "2",
}


def flags_for(run: Run, flags: str) -> list[str]:
    return [TINY_SIZES.get(word, word) if run.tiny else word for word in flags.split()]


def test_name(test: dict[str, Any]) -> str:
    name = f"pp{test['n_prompt']}" if test["n_prompt"] else f"tg{test['n_gen']}"
    depth = f" at depth {test['n_depth']}" if test["n_depth"] else ""
    return name + depth + (f", {test['n_streams']} streams" if test["n_streams"] > 1 else "")


def speed(run: Run) -> None:
    paths = [run.path_of(row.model) for row in ROWS]  # so that nothing else runs meanwhile
    run.say("| Device | Model | Test | Tokens a second |\n|---|---|---|---|")
    failed = []
    for device in run.devices:
        for row, path in zip(ROWS, paths, strict=True):
            if not device.startswith(row.kind):
                continue
            flags = [*flags_for(run, row.flags), "-r", 1 if run.tiny else 3, "-o", "json"]
            outcome = run.suri("bench", path, "--device", device, *flags, **row.variables)
            if not outcome.ok:
                failed.append(outcome)
                continue
            for test in json.loads(outcome.stdout):
                name = ", ".join(filter(None, [test_name(test), row.remark]))
                rate = f"{test['avg_ts']:,.0f} ± {test['stddev_ts']:,.0f}"
                run.say(f"| {device} | {row.model} | {name} | {rate} |")
    run.say("")
    for outcome in failed:
        run.judge("a benchmark", False, outcome.describe())


@contextmanager
def server_on(
    run: Run, device: str, *flags: str, model: Synthetic = LLAMA, **variables: str
) -> Iterator[str]:
    command = [str(BUNDLE / "suri"), "serve", str(run.path_of(model)), "--device", device, *flags]
    with serve(command, run.environment | variables) as address:
        yield address


def complete(address: str, seed: int, prompt_tokens: int, **options: object) -> str:
    """The body of the reply to a random prompt."""
    prompt = random.Random(seed).choices(range(256, 1500), k=prompt_tokens)
    body = {"prompt": prompt, "ignore_eos": True, "seed": seed, "cache_prompt": False} | options
    request = urllib.request.Request(
        f"{address}/completion", json.dumps(body).encode(), {"Content-Type": "application/json"}
    )
    with urllib.request.urlopen(request, timeout=300) as reply:
        return str(reply.read().decode())


def served_rate(address: str, clients: int, tokens: int) -> float:
    """Over the whole of the streamed requests, each of which has a prompt of one token."""
    started = time.perf_counter()
    with ThreadPoolExecutor(clients) as pool:
        options = {"n_predict": tokens, "stream": True}
        for reply in [pool.submit(complete, address, i, 1, **options) for i in range(clients)]:
            last = json.loads(reply.result().rsplit("data: ", 1)[1])
            if last["tokens_predicted"] != tokens:
                raise RuntimeError(f"a reply ended early: {last}")
    return clients * tokens / (time.perf_counter() - started)


def serving(run: Run) -> None:
    tokens, crowd = (3, 2) if run.tiny else (384, 64)
    for device in run.devices:
        with server_on(run, device, "--draft-max", "0", "--cache-tokens", "32768") as address:
            for clients in (1, crowd):
                rates = [served_rate(address, clients, tokens) for _ in range(4)][1:]
                shown = ", ".join(f"{rate:,.0f}" for rate in rates)
                run.say(f"- {device}, {clients} streaming at once: {shown} tokens a second")


def bytes_of(size: str) -> float:
    number, unit = size.split()
    return float(number) * float(1024 ** "BKMGT".index(unit[0]))


def free_bytes(run: Run, device: str) -> float:
    rows = run.suri("devices").stdout.splitlines()
    row = next(row for row in rows if row.startswith(device))
    return bytes_of(re.findall(r"[\d.]+ [KMGT]iB", row)[-1])


def loading(run: Run) -> None:
    """A cold load finds the file in the page cache, but no compiled kernel anywhere."""
    # Only with a stated context is the whole plan taken at load.
    flags = ["-c", "256" if run.tiny else "8192"]
    for device in run.devices:
        plan = run.suri("info", run.path_of(LLAMA), "--device", device, *flags).stdout
        planned = bytes_of(re.findall(r"layers, ([\d.]+ \w+) of", plan)[0])
        before = free_bytes(run, device)
        with tempfile.TemporaryDirectory() as empty:
            caches = ("CUDA_CACHE_PATH", "__GL_SHADER_DISK_CACHE_PATH", "MESA_SHADER_CACHE_DIR")
            variables = dict.fromkeys([*caches, "SURI_CACHE"], empty)
            for state in ("cold", "warm"):
                started = time.perf_counter()
                with server_on(run, device, *flags, model=LLAMA, **variables) as address:
                    complete(address, 0, 20, n_predict=2)
                    seconds = time.perf_counter() - started
                    complete(address, 1, 20 if run.tiny else 8000, n_predict=2)
                    taken = before - free_bytes(run, device)
                run.say(f"- {device}, {state}: the first reply came after {seconds:.1f} s")
        run.say(f"- {device}: {planned / 2**20:,.0f} MiB planned, {taken / 2**20:,.0f} MiB taken")


def kernel_times(listing: str) -> str:
    """Sums up what Nsight Compute prints."""
    times = defaultdict(list)
    for row in csv.DictReader(line for line in listing.splitlines() if line.startswith('"')):
        nanoseconds = float(row["Metric Value"].replace(",", ""))
        times[f"{row['Kernel Name']} {row['Grid Size']}"].append(nanoseconds / 1000)
    rows = sorted(times.items(), key=lambda row: -sum(row[1]))
    return "\n".join(f"{name:50} {len(t):5} x {sum(t) / len(t):8.1f} µs" for name, t in rows)


def profile(run: Run) -> None:
    for device in run.devices:
        bench = [BUNDLE / "suri", "bench", run.path_of(LLAMA), "--device", device, "-r", "1"]
        outcome = run.execute(*bench, *flags_for(run, "-p 512 -n 128"), "--profile")
        run.judge(f"{device} by operation, with nothing fused", outcome.ok, outcome.describe())
        run.say(f"\n{outcome.stdout}")
        if not device.startswith("cuda"):
            continue
        if run.tiny or not shutil.which("ncu"):
            run.say("- There is no profile by kernel, which needs `ncu` and a real card.")
            continue
        ncu = ["ncu", "--clock-control=none", "--cache-control=none", "--csv"]
        ncu += ["--metrics=gpu__time_duration.sum"]
        outcome = run.execute(*ncu, *bench, "-p", "512", "-n", "2", "--no-warmup")
        run.judge(f"{device} by kernel, with the probe's", outcome.ok, outcome.describe())
        run.quote(kernel_times(outcome.stdout))
