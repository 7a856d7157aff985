#!/usr/bin/env python3
"""Speed of suri's tokenizer over that of `tokenizers` on one thread, with equal ids checked.

    compare_tokenizing.py build openai-community/gpt2 path/to/folder

Each source is a Hugging Face repository, or a folder, with a tokenizer.json. The build needs
`tokenizer_probe`. The two alternate, and each ratio is a median of pairs of processor times.
`tokenizers` is asked for no offsets, and keeps its cache of words from round to round.
"""

import argparse
import os
import random
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from huggingface_hub import snapshot_download
from tokenizers import Tokenizer

ROOT = Path(__file__).parents[1]
CJK = (
    "灯塔守护者每天傍晚爬上一百多级台阶，检查设备并记录天气情况。午夜之前有三艘船经过港口，"
    "其中一艘请求帮助。第二天早晨雾散了，城市的生活和工作又恢复了正常。"
    "灯台守は毎晩階段を上り、天気と船の名前をノートに書きました。"
    "등대지기는 매일 저녁 계단을 올라가 날씨를 기록했습니다. "
)


def make_texts(size: int) -> dict[str, list[str]]:
    """About `size` characters of each kind, in prompts of 4,000; and a few very long runs."""
    rng = random.Random(0)
    starts = (rng.randrange(len(CJK)) for _ in range(size // 8))
    whole = {
        "prose": "".join(path.read_text() for path in sorted(ROOT.glob("docs/*.md"))),
        "code": "".join(path.read_text() for path in sorted(ROOT.glob("src/text/**/*.cpp"))),
        "CJK": "".join(CJK[start : start + 8] for start in starts),
    }
    texts = {
        kind: [text[at : at + 4000] for at in range(0, min(size, len(text)), 4000)]
        for kind, text in whole.items()
    }
    return texts | {"runs": [unit * (size // 8) for unit in ("a", " ", "=", "\n", "7", "ab", "字")]}


def speed_ratio(probe: list[str], peer: Tokenizer, texts: list[str]) -> tuple[float, float]:
    """Our speed over the peer's, and ours in MB/s."""
    asked = "\n".join(f"time x{text.encode().hex()}" for text in texts)
    lines = subprocess.check_output(probe, input=asked, text=True).splitlines()
    ours = [[int(number) for number in line.split()] for line in lines]
    start = time.process_time()
    theirs = peer.encode_batch_fast(texts, add_special_tokens=False)
    peer_seconds = time.process_time() - start
    for text, answer, expected in zip(texts, ours, theirs, strict=True):
        if answer[1:] != expected.ids:
            sys.exit(f"the ids differ for the text that starts {text[:60]!r}")
    seconds = sum(answer[0] for answer in ours) / 1e9
    return peer_seconds / seconds, sum(len(text.encode()) for text in texts) / seconds / 1e6


def main() -> None:
    p = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    p.add_argument("build", type=Path)
    p.add_argument("sources", nargs="+")
    p.add_argument("--characters", type=int, default=100_000, help="of each kind of text")
    p.add_argument("--rounds", type=int, default=5)
    args = p.parse_args()
    os.environ["TOKENIZERS_PARALLELISM"] = "false"
    for source in args.sources:
        folder = source
        if not Path(source).is_dir():
            folder = snapshot_download(source, allow_patterns="*.json", ignore_patterns="*/*")
        peer = Tokenizer.from_file(f"{folder}/tokenizer.json")
        peer.no_padding()
        peer.no_truncation()
        with tempfile.NamedTemporaryFile() as file:
            probe = [str(args.build / "tokenizer_probe"), file.name]
            rows = str(peer.get_vocab_size())
            subprocess.run([probe[0], folder, rows, file.name], input=b"", check=True)
            figures = []
            for kind, texts in make_texts(args.characters).items():
                rounds = [speed_ratio(probe, peer, texts) for _ in range(args.rounds)]
                ratio, rate = (statistics.median(column) for column in zip(*rounds, strict=True))
                figures.append(f"{kind} {ratio:.2f}x ({rate:.1f} MB/s)")
        print(f"{source}: {'; '.join(figures)}", flush=True)


if __name__ == "__main__":
    main()
