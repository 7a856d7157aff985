#!/usr/bin/env python3
"""How much sooner a long prompt gives its first token after a restart, with --cache-dir.

    measure_prompt_cache.py build/suri model.gguf

One server computes a prompt of random tokens. Each later one is started anew and gets the same
prompt. Before that, the cache's files are dropped from the system's memory, where that can be done.
Each time is for a whole request for one token, and leaves out loading the model.
"""

import argparse
import json
import os
import random
import shlex
import tempfile
import time
import urllib.request
from pathlib import Path
from typing import Any

from local_server import serve


def first_token(command: list[str], prompt: list[int]) -> tuple[float, Any]:
    """The seconds that it took in a new server, and the reply."""
    body = {"prompt": prompt, "n_predict": 1, "temperature": 0, "n_probs": 5}
    with serve(command) as address:
        request = urllib.request.Request(
            f"{address}/completion", json.dumps(body).encode(), {"Content-Type": "application/json"}
        )
        started = time.perf_counter()
        with urllib.request.urlopen(request) as response:
            return time.perf_counter() - started, json.load(response)


def drop_from_memory(files: list[Path]) -> None:
    if not hasattr(os, "posix_fadvise"):
        return
    for path in files:
        with path.open("rb") as file:
            os.fsync(file)
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def main() -> None:
    p = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    p.add_argument("suri")
    p.add_argument("model")
    p.add_argument("--flags", default="-t 2 -c 8192", help="given to each server")
    p.add_argument("--tokens", type=int, default=8000)
    p.add_argument("--restarts", type=int, default=3)
    p.add_argument("--disk", default=".", help="a folder on the disk to measure")
    args = p.parse_args()
    prompt = random.Random(0).choices(range(256, 1500), k=args.tokens)
    with tempfile.TemporaryDirectory(dir=args.disk) as folder:
        command = [args.suri, "serve", args.model, "--cache-dir", folder, *shlex.split(args.flags)]
        computed, wanted = first_token(command, prompt)
        files = list(Path(folder).rglob("*.page"))
        mebibytes = sum(path.stat().st_size for path in files) / 2**20
        print(f"computed in {computed:.2f} s; {mebibytes:.0f} MiB in {len(files)} files")
        for _ in range(args.restarts):
            drop_from_memory(files)
            seconds, reply = first_token(command, prompt)
            if reply["completion_probabilities"] != wanted["completion_probabilities"]:
                raise SystemExit("the log-probabilities differ")
            cached = reply["timings"]["cache_n"]
            print(f"{seconds:.2f} s with {cached} cached: {computed / seconds:.0f} times sooner")


if __name__ == "__main__":
    main()
