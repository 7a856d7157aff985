#!/usr/bin/env python3
"""Crowd a server with mixed requests and random disconnects, then check what it did.

    soak.py build/suri --seconds 600 --clients 64

It starts its own server on loopback, with several API keys and four tiny random-weight models that
do not all fit. Their caches are so small that requests are paused. The file of one model is
replaced and overwritten, in turn, with two versions.

The exit status is 1 unless all of this holds. No request failed, but for those that met the file as
it was overwritten. Each finished reply equals the one that it gets alone, from a version that was
there at the time. No key had a cache hit from another's prompt. Memory stayed flat, and every page
came back. SIGTERM ended the server cleanly, with no report from a sanitizer.
"""

import argparse
import http.client
import json
import math
import os
import random
import re
import select
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from pathlib import Path

import local_server
import synth_gguf
import synth_shapes
from soak_cases import PROTOCOLS, Case, Json, RequestFailed, make_cases, reply_text

PATIENCE_SECONDS = 900
KEYS = ["alice", "bob", "carol"]
SERVER_FLAGS = ["-c", "1024", "--pooling", "mean"]
# The models take turns at few cores, and a limit on memory would not bind a GPU.
SERVER_FLAGS += ["--api-key", ",".join(KEYS), "--device", "cpu", "-t", "2"]
CHANGING, ENCODER = "changing", "encoder"
GENERATORS = ["llama", "gemma", CHANGING]
VERSIONS = ["changing-0", "changing-1"]
SHAPES = {
    "llama": ("llama3-8b", "Q4_K_M"),
    "gemma": ("gemma3-4b", "Q8_0"),
    ENCODER: ("nomic-embed", "Q8_0"),
    **dict.fromkeys(VERSIONS, ("qwen2.5-0.5b", "Q8_0")),
}
CLIENT_ERRORS = (RequestFailed, OSError, ValueError, http.client.HTTPException)


class Client:
    """One connection, with one key."""

    def __init__(self, port: int, key: str):
        self.connection = http.client.HTTPConnection("127.0.0.1", port, timeout=PATIENCE_SECONDS)
        self.key = key

    def close(self) -> None:
        self.connection.close()

    def send(self, route: str, body: Json | None = None) -> None:
        method, data = ("GET", None) if body is None else ("POST", json.dumps(body).encode())
        self.connection.request(method, route, data, {"x-api-key": self.key})

    def receive(self) -> str:
        response = self.connection.getresponse()
        text = response.read().decode()
        if response.status != 200:
            raise RequestFailed(f"status {response.status}: {text[:400]}")
        return text

    def ask(self, route: str, body: Json | None = None) -> str:
        self.send(route, body)
        return self.receive()

    def leave_early(self, rng: random.Random) -> None:
        """Hangs up while the request is queued or in prefill, or after some of a stream."""
        patience = rng.choice([0, 0.01, 0.1, 5]) * rng.random()
        if select.select([self.connection.sock], [], [], patience)[0]:
            self.connection.sock.recv(rng.randint(1, 2000))
        self.close()


@dataclass
class Server:
    process: "subprocess.Popen[bytes]"
    port: int
    log: Path

    def ask(self, route: str, body: Json | None = None, key: str = KEYS[0]) -> str:
        with closing(Client(self.port, key)) as client:
            return client.ask(route, body)

    def metrics(self) -> dict[str, float]:
        lines = self.ask("/metrics").splitlines()
        return {line.split()[0]: float(line.split()[1]) for line in lines if line[0] != "#"}

    def loaded_bytes(self) -> list[int]:
        return [model["size"] for model in json.loads(self.ask("/api/ps"))["models"]]

    def resident_mib(self) -> float:
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        return int(status.partition("VmRSS:")[2].split()[0]) / 1024

    def runs_until(self, end: float) -> bool:
        return time.monotonic() < end and self.process.poll() is None

    def stop(self) -> bool:
        """Whether it ended cleanly. A sanitizer can be told to exit with 0, so the log counts."""
        self.process.terminate()
        status = self.process.wait(PATIENCE_SECONDS)
        log = self.log.read_text(errors="replace")
        report = re.search(r"^.*(Sanitizer|runtime error:)", log, re.MULTILINE)
        if report or status != 0:
            print(log[report.start() :][:16000] if report else log[-8000:], file=sys.stderr)
        return status == 0 and not report


@contextmanager
def serve(command: list[str], log: Path) -> Iterator[Server]:
    with local_server.start(command, log) as (process, port):
        try:
            yield Server(process, port, log)
        finally:
            process.kill()  # a server that has hung would ignore anything less


@dataclass
class Change:
    version: str
    in_place: bool
    began: float
    ended: float = math.inf


class ChangingFile:
    """A model's file, with the times at which it was changed."""

    def __init__(self, folder: Path):
        self.path = folder / f"{CHANGING}.gguf"
        shutil.copyfile(self.path.with_stem(VERSIONS[0]), self.path)
        self.changes = [Change(VERSIONS[0], False, 0, 0)]

    def change(self, rng: random.Random) -> None:
        count = len(self.changes)
        change = Change(VERSIONS[count % 2], count % 3 == 0, time.monotonic())
        self.changes.append(change)
        data = self.path.with_stem(change.version).read_bytes()
        target = self.path if change.in_place else self.path.with_suffix(".part")
        with target.open("wb", buffering=0) as file:
            cut = rng.randrange(len(data))
            file.write(data[:cut])
            time.sleep(0.05 * rng.random())
            file.write(data[cut:])
        os.replace(target, self.path)
        change.ended = time.monotonic()

    def changes_since(self, began: float) -> list[Change]:
        """With the last one that had ended by then, in front."""
        changes = self.changes[:]
        return changes[max(i for i, change in enumerate(changes) if change.ended <= began) :]

    def excuses(self, error: Exception, began: float) -> bool:
        overwritten = any(change.in_place for change in self.changes_since(began)[1:])
        return overwritten and self.path.name in str(error)


@dataclass
class Tally:
    # By the case, its text, and the models that may have answered.
    replies: Counter[tuple[Case, str, frozenset[str]]] = field(default_factory=Counter)
    failures: Counter[str] = field(default_factory=Counter)
    events: Counter[str] = field(default_factory=Counter)


@dataclass
class Crowd:
    server: Server
    file: ChangingFile
    cases: list[Case]
    ram_limit: int
    end: float

    def run_client(self, index: int, rng: random.Random) -> Tally:
        # So that even a slow server answers each kind.
        tally, first = Tally(), [self.cases[index % len(self.cases)]]
        with closing(Client(self.server.port, KEYS[index % len(KEYS)])) as client:
            while self.server.runs_until(self.end):
                leaves = not first and rng.random() < 0.25
                case = first.pop() if first else rng.choice(self.cases)
                stream, began = rng.random() < 0.5, time.monotonic()
                try:
                    body = case.body | {"model": case.model, "stream": stream}
                    client.send(PROTOCOLS[case.kind].route, body)
                    if leaves:
                        client.leave_early(rng)
                        tally.events["left early"] += 1
                    else:
                        text = reply_text(case, client.receive(), stream)
                        tally.replies[case, text, self.versions_since(case.model, began)] += 1
                except CLIENT_ERRORS as error:
                    if case.model == CHANGING and self.file.excuses(error, began):
                        tally.events["met an overwritten file"] += 1
                    else:
                        tally.failures[f"{case.kind} {case.model}: {error!r}"] += 1
                    client.close()
        return tally

    def versions_since(self, model: str, began: float) -> frozenset[str]:
        if model != CHANGING:
            return frozenset([model])
        return frozenset(change.version for change in self.file.changes_since(began))

    def run_spy(self, rng: random.Random) -> Tally:
        """Sends a new prompt with one key, and at once with each of the others."""
        tally = Tally()
        while self.server.runs_until(self.end):
            prompt = rng.choices(range(256, 1500), k=70)
            body = {"model": GENERATORS[0], "prompt": prompt, "n_predict": 1}
            try:
                for index, key in enumerate(rng.sample(KEYS, len(KEYS))):
                    timings = json.loads(self.server.ask("/completion", body, key))["timings"]
                    if index > 0:
                        # A key's own earlier prompts may begin alike, by chance.
                        tally.events["leak" if timings["cache_n"] > 4 else "no leak"] += 1
            except CLIENT_ERRORS as error:
                tally.failures[f"spy: {error!r}"] += 1
        return tally

    def run_watcher(self, rng: random.Random) -> Tally:
        """Asks about the models while they come and go."""
        tally = Tally()
        while self.server.runs_until(self.end):
            try:
                self.server.ask(rng.choice(["/health", "/metrics", "/v1/models", "/api/tags"]))
                self.server.ask("/api/show", {"model": rng.choice([GENERATORS[0], ENCODER])})
                tally.events["over the limit"] += sum(self.server.loaded_bytes()) > self.ram_limit
            except CLIENT_ERRORS as error:
                tally.failures[f"watcher: {error!r}"] += 1
            time.sleep(0.1)
        return tally

    def run(self, clients: int, seed: int) -> tuple[Tally, list[float]]:
        """What all the clients saw, and the server's resident memory at a hundred even times."""
        began, total, memory = time.monotonic(), Tally(), []
        rngs = (random.Random(f"{seed} {i}") for i in range(clients + 3))
        with ThreadPoolExecutor(clients + 2) as pool:
            running = [pool.submit(run, next(rngs)) for run in (self.run_spy, self.run_watcher)]
            for i in range(clients):
                running.append(pool.submit(self.run_client, i, next(rngs)))
            rng, between_changes = next(rngs), 4 if self.end - began > 60 else 20
            for percent in range(1, 101):
                time.sleep(max(0, began + (self.end - began) * percent / 100 - time.monotonic()))
                if self.server.process.poll() is not None:
                    self.server.stop()
                    sys.exit(f"the server died with status {self.server.process.returncode}")
                memory.append(self.server.resident_mib())
                if percent % between_changes == 0:
                    self.file.change(rng)
        for client in running:
            total.replies += client.result().replies
            total.failures += client.result().failures
            total.events += client.result().events
        return total, memory


def settled_metrics(server: Server) -> dict[str, float]:
    """The last disconnects take a step to be noticed."""
    deadline = time.monotonic() + 60
    while True:
        metrics = server.metrics()
        busy = metrics["llamacpp:requests_processing"] + metrics["llamacpp:requests_deferred"]
        if busy == 0 or time.monotonic() > deadline:
            return metrics
        time.sleep(0.05)


def room_for_some(server: Server) -> int:
    """A limit on memory that holds any two of the models, and never all that generate."""
    for model in ("llama", "gemma", VERSIONS[0]):
        server.ask("/tokenize", {"model": model})
    sizes = server.loaded_bytes()
    return sum(sizes) - min(sizes) // 2


def reply_alone(server: Server, case: Case, model: str) -> str:
    body = case.body | {"model": model, "cache_prompt": False}
    return reply_text(case, server.ask(PROTOCOLS[case.kind].route, body), stream=False)


def main() -> int:
    p = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    p.add_argument("suri", nargs="?", default="build/suri", help="default build/suri")
    p.add_argument("--seconds", type=float, default=600, help="default 600")
    p.add_argument("--clients", type=int, default=64, help="default 64")
    p.add_argument("--max-growth", type=float, default=8, help="MiB after warm-up; default 8")
    p.add_argument("--seed", type=int, default=0)
    args = p.parse_args()

    count = min(max(int(5 * args.seconds), 50), 2000)
    cases = make_cases(count, GENERATORS, ENCODER, random.Random(args.seed))
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for seed, (model, (shape, kind)) in enumerate(SHAPES.items()):
            tiny = synth_shapes.shrink(synth_shapes.SHAPES[shape])
            synth_gguf.write(f"{folder}/{model}.gguf", tiny, kind, seed)

        def command(models: list[str]) -> list[str]:
            return [args.suri, "serve", *(f"{folder}/{m}.gguf" for m in models), *SERVER_FLAGS]

        with serve(command(list(SHAPES)), folder / "quiet.log") as quiet:
            limit, file = room_for_some(quiet), ChangingFile(folder)
            cramped = [*command([*GENERATORS, ENCODER]), "--ram-limit", f"{limit // 1024}K"]
            with serve(cramped, folder / "crowded.log") as server:
                crowd = Crowd(server, file, cases, limit, time.monotonic() + args.seconds)
                tally, memory = crowd.run(args.clients, args.seed)
                metrics, clean = settled_metrics(server), server.stop()
                unloads = server.log.read_text(errors="replace").count("to make room")
            asked = {(case, model) for case, _, models in tally.replies for model in models}
            alone = {pair: reply_alone(quiet, *pair) for pair in asked}
            clean = quiet.stop() and clean

    kinds = Counter(case.kind for case, _, _ in tally.replies.elements())
    wrong = [
        (case, text, [alone[case, model] for model in models])
        for case, text, models in tally.replies.elements()
        if all(text != alone[case, model] for model in models)
    ]
    # It goes up and down with the models that are loaded.
    warm, late = max(memory[:35]), statistics.median(memory[85:])
    pauses, pages = metrics["suri_pauses_total"], metrics.get("suri_pages_in_use", math.nan)
    events, met = tally.events, tally.events["met an overwritten file"]
    leaks, tries = events["leak"], events["leak"] + events["no leak"]
    checks = [
        (len(kinds) == len(PROTOCOLS), f"{kinds.total()} replies finished: {dict(kinds)}"),
        (events["left early"] > 0, f"{events['left early']} clients left early"),
        (pauses > 0, f"{pauses:.0f} pauses"),
        (unloads > 0, f"{unloads} models unloaded to make room"),
        (not events["over the limit"], f"{events['over the limit']} times over --ram-limit"),
        (
            not tally.failures,
            f"{tally.failures.total()} requests failed, besides {met} that met an overwritten file",
        ),
        (tries > 0 and leaks == 0, f"{leaks} cache hits in {tries} tries of another key's prompt"),
        (late - warm <= args.max_growth, f"RSS {warm:.1f} MiB in warm-up, {late:.1f} MiB late"),
        (pages == 0, f"{pages:.0f} pages still in use"),
        (not wrong, f"{len(wrong)} replies differ from those of {len(alone)} requests sent alone"),
        (clean, "exits on SIGTERM, with status 0 and no report from a sanitizer"),
    ]
    for passed, figures in checks:
        print("ok  " if passed else "FAIL", figures)
    for failure, times in tally.failures.most_common(5):
        print(f"{times} times: {failure}")
    for case, text, right in wrong[:3]:
        print(f"{case}\n  crowded {text[:300]!r}\n  alone   {[each[:300] for each in right]}")
    return int(not all(passed for passed, _ in checks))


if __name__ == "__main__":
    sys.exit(main())
