"""measure_masks.py PROBE FILE.tiktoken: times masks on a real vocabulary, with grammar_probe."""

import base64
import json
import subprocess
import sys
import tempfile
from pathlib import Path

PROSE = (
    'The keeper climbed 112 steps at dusk, trimmed the wick and wrote "all well" in the log. '
    "Three ships passed before midnight; one of them, the Señora, signalled for a pilot. "
    "灯塔守护者记录了每一艘船。 By morning the fog had lifted and the harbour was busy again."
)
RECORD = {
    "type": "object",
    "required": ["name", "day", "size", "tags", "note"],
    "properties": {
        "name": {"type": "string", "maxLength": 40},
        "day": {"type": "string", "format": "date"},
        "size": {"type": "number", "minimum": 0, "maximum": 500},
        "tags": {"type": "array", "items": {"enum": ["fog", "wind", "calm"]}},
        "note": {"type": "string"},
    },
}
ROWS = [
    {"name": "North Point", "day": "2024-02-29", "size": 41.5 + i, "tags": ["fog"], "note": PROSE}
    for i in range(3)
]
WORDS = "the keeper climbed the steps at dusk and trimmed the wick before writing in the log " * 3
CASES = {
    "any JSON": ({"type": "array"}, ROWS),
    "records": ({"type": "array", "items": RECORD}, ROWS),
    "string with maxLength": ({"type": "string", "maxLength": 260}, PROSE),
    "counted pattern": ({"type": "string", "pattern": "^[a-z ]{1,300}$"}, WORDS),
    "Unicode letters": ({"type": "string", "pattern": r"^[\p{L} ]+$"}, WORDS),
    "set of strings": (
        {"items": {"type": "string"}, "uniqueItems": True},
        sorted({*PROSE.split()}),
    ),
}


def main(probe, tiktoken):
    lines = Path(tiktoken).read_text().splitlines()
    tokens = [list(base64.b64decode(line.split()[0])) for line in lines]
    questions = "".join(
        json.dumps({"schema": json.dumps(schema), "texts": [json.dumps(value, ensure_ascii=False)]})
        + "\n"
        for schema, value in CASES.values()
    )
    with tempfile.NamedTemporaryFile("w") as vocabulary:
        json.dump(tokens, vocabulary)
        vocabulary.flush()
        output = subprocess.check_output([probe, vocabulary.name], input=questions, text=True)
    answers = [json.loads(line) for line in output.splitlines()]
    print(f"{len(tokens)} tokens, indexed in {answers[0]['index_seconds'] * 1e3:.0f} ms")
    for name, answer in zip(CASES, answers, strict=True):
        assert answer["accepted"] == [True]
        masks = [seconds * 1e3 for seconds in answer["mask_seconds"]]
        print(
            f"{name}: set up in {answer['setup_seconds'] * 1e3:.2f} ms; {len(masks)} masks, "
            f"mean {sum(masks) / len(masks):.3f} ms, slowest {max(masks):.2f} ms"
        )


if __name__ == "__main__":
    main(*sys.argv[1:])
