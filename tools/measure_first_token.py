#!/usr/bin/env python3
"""Time to the first token with a picture, over llama-server's, measured in alternating rounds.

    measure_first_token.py build/suri llama-server model.gguf mmproj-model.gguf photo.jpg

It starts both servers on loopback. Each round asks both about the picture, with nothing cached, and
times the whole request for one token. The ratio is the median of the rounds.
"""

import argparse
import base64
import json
import shlex
import statistics
import time
import urllib.error
import urllib.request
from pathlib import Path

from local_server import serve


def first_token(address: str, picture: bytes) -> tuple[float, int]:
    """The seconds that it took, and the prompt's tokens."""
    url = "data:image/jpeg;base64," + base64.b64encode(picture).decode()
    content = [
        {"type": "image_url", "image_url": {"url": url}},
        {"type": "text", "text": "What is this?"},
    ]
    body = {"messages": [{"role": "user", "content": content}], "max_tokens": 1}
    request = urllib.request.Request(
        f"{address}/v1/chat/completions",
        json.dumps(body | {"cache_prompt": False}).encode(),
        {"Content-Type": "application/json"},
    )
    started = time.perf_counter()
    with urllib.request.urlopen(request) as response:
        return time.perf_counter() - started, json.load(response)["usage"]["prompt_tokens"]


def main() -> None:
    p = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    for name in ["suri", "peer", "model", "projector", "picture"]:
        p.add_argument(name)
    p.add_argument("--flags", default="-t 2 -c 4096", help="given to both servers")
    p.add_argument("--rounds", type=int, default=3)
    args = p.parse_args()
    flags = ["-m", args.model, "--mmproj", args.projector, *shlex.split(args.flags)]
    picture = Path(args.picture).read_bytes()
    ratios = []
    with (
        serve([args.suri, "serve", *flags]) as ours,
        serve([*shlex.split(args.peer), *flags]) as peer,
    ):
        for index in range(args.rounds):
            # A byte after the file's end changes no pixel, but neither server has seen the file.
            fresh = picture + bytes(index)
            order = -1 if index % 2 else 1
            (own, own_tokens), (other, other_tokens) = [
                first_token(address, fresh) for address in [ours, peer][::order]
            ][::order]
            print(f"{own:.2f} s for {own_tokens} tokens; the peer {other:.2f} s for {other_tokens}")
            ratios.append(own / other)
    spread = f"{min(ratios):.2f} to {max(ratios):.2f}"
    print(f"{statistics.median(ratios):.2f} of the peer's time ({spread})")


if __name__ == "__main__":
    main()
