#!/usr/bin/env python3
"""Decoding speed with speculation over the speed without it, measured in alternating rounds.

    measure_speculation.py build/suri
    measure_speculation.py build/suri --model big.gguf --on="-md small.gguf"

It starts two servers on loopback, and gives both the same requests. Each ratio is the median of the
rounds, and a round is all of a task's requests. The exit status is 1 if any two replies differ.
"""

import argparse
import json
import shlex
import statistics
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import soak
from soak_cases import chat_fields

REPORT = """\
The harbour at Vesterholm froze on the ninth of January, two weeks earlier than in any year since \
records began. Three ferries were caught at the eastern quay, and the pilot boat was hauled onto \
the slip before the ice could reach it. The council met that evening in the old customs house and \
agreed to ration fuel, to keep the school open, and to send the post across by sledge on Mondays \
and Thursdays. By February the fishermen had cut a line of holes from the lighthouse to the island \
and were selling more cod than they had in the autumn."""

CODE = '''\
def read_orders(path):
    """Return the orders in a file, grouped by customer."""
    orders = {}
    with open(path, encoding="utf-8") as file:
        for number, line in enumerate(file, start=1):
            fields = line.strip().split(",")
            if len(fields) != 3:
                raise ValueError(f"line {number} has {len(fields)} fields")
            customer, item, price = fields
            orders.setdefault(customer, []).append((item, float(price)))
    return orders
'''

# Each request's temperature and prompt. Prose is sampled, since a small model that is greedy soon
# repeats itself, which would flatter the result.
TASKS = {
    "repeating": [
        (0.0, f"Repeat this text exactly, word for word:\n\n{REPORT}"),
        (
            0.0,
            f"Rename the function to load_orders, and change nothing else:\n\n```python\n{CODE}```",
        ),
    ],
    "prose": [
        (0.8, "Write a story about a girl who finds a map in her grandmother's attic."),
        (0.8, "Describe a walk through a mountain village in autumn, in several paragraphs."),
    ],
}


def ask(server: soak.Server, temperature: float, prompt: str, seed: int) -> Any:
    body = chat_fields(prompt, 128) | {"temperature": temperature, "seed": seed}
    return json.loads(server.ask("/v1/chat/completions", body))


def measure(task: str, off: soak.Server, on: soak.Server, rounds: int) -> None:
    ratios = []
    counts = dict.fromkeys(["predicted_n", "draft_n", "draft_n_accepted"], 0)
    for seed in range(rounds):
        time_off = time_on = 0.0
        for temperature, prompt in TASKS[task]:
            order = 1 if seed % 2 else -1
            replies = [ask(server, temperature, prompt, seed) for server in [off, on][::order]]
            plain, guessed = replies[::order]
            if plain["choices"] != guessed["choices"]:
                sys.exit(f"the replies differ:\n{plain['choices']}\n{guessed['choices']}")
            time_off += plain["timings"]["predicted_ms"]
            time_on += guessed["timings"]["predicted_ms"]
            for name in counts:
                counts[name] += guessed["timings"].get(name, 0)
        ratios.append(time_off / time_on)
    print(
        f"{task}: {statistics.median(ratios):.2f}x ({min(ratios):.2f} to {max(ratios):.2f}); "
        f"{counts['predicted_n']} tokens, {counts['draft_n']} guessed, "
        f"{counts['draft_n_accepted']} right"
    )


def main() -> None:
    p = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    p.add_argument("suri")
    p.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct:Q8_0")
    p.add_argument("--flags", default="-t 2", help="given to both servers")
    p.add_argument("--on", default="", help="given to the one that guesses")
    p.add_argument("--rounds", type=int, default=7)
    args = p.parse_args()
    command = [args.suri, "serve", "-m", args.model, "--host", "127.0.0.1", "--port", "0"]
    command += ["-c", "2048", *shlex.split(args.flags)]
    with tempfile.TemporaryDirectory() as logs, ExitStack() as stack:
        off, on = (
            stack.enter_context(soak.serve([*command, *shlex.split(flags)], Path(logs, name)))
            for name, flags in [("off", "--draft-max 0"), ("on", args.on)]
        )
        for task in TASKS:
            measure(task, off, on, args.rounds)


if __name__ == "__main__":
    main()
