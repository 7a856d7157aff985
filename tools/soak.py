#!/usr/bin/env python3
"""Crowd a server with mixed requests and random disconnects, then check what it did.

    soak.py build/suri --seconds 600 --clients 64

It starts its own server on loopback, with a tiny random-weight model and a cache so small that
requests are paused. The exit status is 1 unless no request failed, memory stayed flat, every page
came back, each finished reply equals the one it gets alone, and SIGTERM ended the server cleanly.
"""

import argparse
import http.client
import itertools
import json
import random
import re
import select
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import synth_gguf

Json = dict[str, Any]

PATIENCE_SECONDS = 300
SERVER_FLAGS = ["--host", "127.0.0.1", "--port", "0", "-c", "1024", "--pooling", "mean"]
SCHEMA = {
    "type": "object",
    "properties": {"name": {"type": "string", "maxLength": 12}, "size": {"type": "integer"}},
    "required": ["name", "size"],
}


@dataclass(frozen=True)
class Protocol:
    route: str
    # The request's fields for a prompt and a length.
    fields: Callable[[str, int], Json]
    # The text in a plain reply, and in one event of a stream.
    whole: Callable[[Json], str]
    part: Callable[[Json], str] | None


def chat_fields(prompt: str, length: int) -> Json:
    return {"messages": [{"role": "user", "content": prompt}], "max_tokens": length}


def schema_fields(prompt: str, length: int) -> Json:
    wanted = {"type": "json_schema", "json_schema": {"name": "item", "schema": SCHEMA}}
    return chat_fields(prompt, length) | {"response_format": wanted}


def choice_text(reply: Json) -> str:
    return "".join(
        choice.get("text") or choice.get("message", choice.get("delta", {})).get("content") or ""
        for choice in reply["choices"]
    )


def block_text(blocks: list[Json]) -> str:
    return "".join(block.get("text", "") for block in blocks)


PROTOCOLS = {
    "completion": Protocol(
        "/completion",
        lambda prompt, length: {"prompt": prompt, "n_predict": length},
        lambda reply: reply["content"],
        lambda event: event["content"],
    ),
    "completions": Protocol(
        "/v1/completions",
        lambda prompt, length: {"prompt": prompt, "max_tokens": length},
        choice_text,
        choice_text,
    ),
    "chat": Protocol("/v1/chat/completions", chat_fields, choice_text, choice_text),
    "schema": Protocol("/v1/chat/completions", schema_fields, choice_text, choice_text),
    "messages": Protocol(
        "/v1/messages",
        chat_fields,
        lambda reply: block_text(reply["content"]),
        lambda event: event.get("delta", {}).get("text", ""),
    ),
    "responses": Protocol(
        "/v1/responses",
        lambda prompt, length: {"input": prompt, "max_output_tokens": length},
        lambda reply: "".join(block_text(item.get("content", [])) for item in reply["output"]),
        lambda event: event["delta"] if event["type"] == "response.output_text.delta" else "",
    ),
    "embeddings": Protocol(
        "/v1/embeddings",
        lambda prompt, length: {"input": [prompt, prompt[:length]]},
        lambda reply: json.dumps([item["embedding"] for item in reply["data"]]),
        None,
    ),
}


@dataclass(frozen=True, eq=False)
class Case:
    """A request that clients repeat, so that checking the replies takes a bounded time."""

    kind: str
    body: Json


def make_cases(count: int, rng: random.Random) -> list[Case]:
    words = list(itertools.islice(synth_gguf.words(), 600))
    prefixes = [" ".join(rng.choices(words, k=size)) for size in (0, 10, 35, 70, 100)]
    cases = []
    for kind in itertools.islice(itertools.cycle(PROTOCOLS), count):
        prompt = " ".join([rng.choice(prefixes), *rng.choices(words, k=rng.randint(1, 20))])
        sampling = {"seed": rng.randrange(10**6), "temperature": rng.choice([0, 0.8, 1])}
        # Long replies outgrow the pages that were free when they began, which causes pauses.
        length = rng.choice([rng.randint(2, 60), rng.randint(250, 500)])
        cases.append(Case(kind, PROTOCOLS[kind].fields(prompt, length) | sampling))
    return cases


class RequestFailed(Exception):
    pass


def read_text(connection: http.client.HTTPConnection, case: Case, stream: bool) -> str:
    protocol, response = PROTOCOLS[case.kind], connection.getresponse()
    text = response.read().decode()
    if response.status != 200:
        raise RequestFailed(f"status {response.status}: {text[:200]}")
    if not stream or protocol.part is None:
        return protocol.whole(json.loads(text))
    data = [line[6:] for line in text.split("\n") if line.startswith("data: ")]
    events = [json.loads(item) for item in data if item != "[DONE]"]
    for event in events:
        if event.get("error") or event.get("type") in ("error", "response.failed"):
            raise RequestFailed(f"an error in the stream: {json.dumps(event)[:200]}")
    return "".join(map(protocol.part, events))


@dataclass
class Server:
    process: "subprocess.Popen[bytes]"
    port: int
    log: Path

    def connect(self) -> http.client.HTTPConnection:
        return http.client.HTTPConnection("127.0.0.1", self.port, timeout=PATIENCE_SECONDS)

    def metrics(self) -> dict[str, float]:
        with closing(self.connect()) as connection:
            connection.request("GET", "/metrics")
            lines = connection.getresponse().read().decode().splitlines()
        return {line.split()[0]: float(line.split()[1]) for line in lines if line[0] != "#"}

    def resident_mib(self) -> float:
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        return int(status.partition("VmRSS:")[2].split()[0]) / 1024

    def stop(self) -> int:
        self.process.terminate()
        status = self.process.wait(PATIENCE_SECONDS)
        if status != 0:
            print(self.log.read_text(errors="replace")[-8000:], file=sys.stderr)
        return status


@contextmanager
def serve(command: list[str], log: Path) -> Iterator[Server]:
    with log.open("wb") as output, subprocess.Popen(command, stderr=output) as process:
        try:
            deadline = time.monotonic() + PATIENCE_SECONDS
            while not (found := re.search(r"listening on \S+:(\d+)\s", log.read_text())):
                if process.poll() is not None or time.monotonic() > deadline:
                    sys.exit(f"the server did not start:\n{log.read_text()}")
                time.sleep(0.02)
            yield Server(process, int(found[1]), log)
        finally:
            process.kill()


@dataclass
class Tally:
    replies: Counter[tuple[Case, str]] = field(default_factory=Counter)
    failures: Counter[str] = field(default_factory=Counter)
    disconnects: int = 0


def leave_early(connection: http.client.HTTPConnection, rng: random.Random) -> None:
    """Hangs up while the request is queued or in prefill, or after some of a stream."""
    patience = rng.choice([0, 0.01, 0.1, 5]) * rng.random()
    if select.select([connection.sock], [], [], patience)[0]:
        connection.sock.recv(rng.randint(1, 2000))
    connection.close()


def run_client(server: Server, cases: list[Case], until: float, rng: random.Random) -> Tally:
    tally = Tally()
    with closing(server.connect()) as connection:
        while time.monotonic() < until and server.process.poll() is None:
            case, stream = rng.choice(cases), rng.random() < 0.5
            body = json.dumps(case.body | {"stream": stream}).encode()
            try:
                connection.request("POST", PROTOCOLS[case.kind].route, body)
                if rng.random() < 0.25:
                    leave_early(connection, rng)
                    tally.disconnects += 1
                else:
                    tally.replies[case, read_text(connection, case, stream)] += 1
            except (RequestFailed, OSError, ValueError, http.client.HTTPException) as error:
                tally.failures[f"{case.kind}: {error!r}"] += 1
                connection.close()
    return tally


def crowd(server: Server, seconds: float, clients: int, seed: int) -> tuple[Tally, list[float]]:
    """What all the clients saw, and the server's resident memory at a hundred even times."""
    cases = make_cases(min(max(int(10 * seconds), 50), 3000), random.Random(seed))
    began, total, memory = time.monotonic(), Tally(), []
    with ThreadPoolExecutor(clients) as pool:
        running = [
            pool.submit(run_client, server, cases, began + seconds, random.Random(f"{seed} {i}"))
            for i in range(clients)
        ]
        for percent in range(1, 101):
            time.sleep(max(0, began + seconds * percent / 100 - time.monotonic()))
            if server.process.poll() is not None:
                sys.exit(f"the server died with status {server.stop()}")
            memory.append(server.resident_mib())
    for client in running:
        total.replies += client.result().replies
        total.failures += client.result().failures
        total.disconnects += client.result().disconnects
    return total, memory


def settled_metrics(server: Server) -> dict[str, float]:
    """The last disconnects take a step to be noticed."""
    deadline = time.monotonic() + 10
    while True:
        metrics = server.metrics()
        busy = metrics["llamacpp:requests_processing"] + metrics["llamacpp:requests_deferred"]
        if busy == 0 or time.monotonic() > deadline:
            return metrics
        time.sleep(0.05)


def replies_alone(server: Server, cases: set[Case]) -> dict[Case, str]:
    replies = {}
    with closing(server.connect()) as connection:
        for case in cases:
            body = json.dumps(case.body | {"cache_prompt": False}).encode()
            connection.request("POST", PROTOCOLS[case.kind].route, body)
            replies[case] = read_text(connection, case, stream=False)
    return replies


def main() -> int:
    p = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    p.add_argument("suri", nargs="?", default="build/suri", help="default build/suri")
    p.add_argument("--seconds", type=float, default=600, help="default 600")
    p.add_argument("--clients", type=int, default=64, help="default 64")
    p.add_argument("--max-growth", type=float, default=8, help="MiB after warm-up; default 8")
    p.add_argument("--seed", type=int, default=0)
    args = p.parse_args()

    with tempfile.TemporaryDirectory() as folder:
        model, log = f"{folder}/tiny.gguf", Path(folder, "server.log")
        synth_gguf.write(model, synth_gguf.shrink(synth_gguf.SHAPES["llama3-8b"]), "Q4_K_M")
        command = [args.suri, "serve", model, *SERVER_FLAGS]
        with serve(command, log) as server:
            tally, memory = crowd(server, args.seconds, args.clients, args.seed)
            metrics, statuses = settled_metrics(server), [server.stop()]
        with serve(command, log) as server:
            alone = replies_alone(server, {case for case, _ in tally.replies})
            statuses.append(server.stop())

    kinds = Counter(case.kind for case, _ in tally.replies.elements())
    wrong = [(case, text) for case, text in tally.replies.elements() if text != alone[case]]
    warm, late = statistics.median(memory[20:30]), statistics.median(memory[90:])
    pauses, pages = metrics["suri_pauses_total"], metrics["suri_pages_in_use"]
    checks = [
        (len(kinds) == len(PROTOCOLS), f"{kinds.total()} replies finished: {dict(kinds)}"),
        (tally.disconnects > 0, f"{tally.disconnects} clients left early"),
        (pauses > 0, f"{pauses:.0f} pauses in {metrics['llamacpp:n_decode_total']:.0f} steps"),
        (not tally.failures, f"{tally.failures.total()} requests failed, with a 5xx or otherwise"),
        (late - warm <= args.max_growth, f"RSS {warm:.1f} MiB after warm-up, {late:.1f} MiB late"),
        (pages == 0, f"{pages:.0f} pages still in use"),
        (not wrong, f"{len(wrong)} replies differ from those of {len(alone)} requests sent alone"),
        (not any(statuses), f"exit statuses on SIGTERM: {statuses}"),
    ]
    for passed, figures in checks:
        print("ok  " if passed else "FAIL", figures)
    for failure, count in tally.failures.most_common(5):
        print(f"{count} times: {failure}")
    for case, text in wrong[:3]:
        print(f"{case.kind} {case.body}\n  crowded {text[:300]!r}\n  alone   {alone[case][:300]!r}")
    return int(not all(passed for passed, _ in checks))


if __name__ == "__main__":
    sys.exit(main())
