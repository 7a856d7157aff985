"""Streamed reply text against Python's decoder and a plain search for stop strings."""

import itertools
import random
import subprocess

import pytest

# Each side of every boundary in UTF-8's table of valid sequences.
EDGE_BYTES = bytes.fromhex("00 7f 80 8f 90 9f a0 bf c0 c1 c2 df e0 e1 ed ef f0 f1 f4 f5 ff")


@pytest.fixture
def stream(build_dir):
    """stream([(stops, pieces)]) -> for each, the pushed and flushed texts, then the stop."""

    def run(cases):
        def words(items):
            return " ".join("x" + item.hex() for item in items)

        lines = "".join(f"{words(stops)} | {words(pieces)}\n" for stops, pieces in cases)
        done = subprocess.run(
            [build_dir / "reply_probe"], input=lines, capture_output=True, text=True
        )
        if done.returncode != 0:
            raise ValueError(done.stderr)
        rows = [line.split() for line in done.stdout.splitlines()]
        return [[bytes.fromhex(word[1:]).decode() for word in row] for row in rows]

    return run


def split(data, rng):
    cuts = sorted(rng.choices(range(len(data) + 1), k=rng.randrange(len(data) + 1)))
    return [data[start:end] for start, end in itertools.pairwise([0, *cuts, len(data)])]


def cut_at_stop(text, stops):
    for end in range(len(text) + 1):
        if found := [stop for stop in stops if stop and text[:end].endswith(stop)]:
            stop = max(found, key=len)
            return text[: end - len(stop)], stop
    return text, ""


def test_bytes_decode_as_in_python(stream):
    rng = random.Random(0)
    samples = [bytes(three) for three in itertools.product(EDGE_BYTES, repeat=3)]
    samples += [bytes(rng.choices(EDGE_BYTES, k=9)) for _ in range(5000)]
    outputs = stream([([], split(data, rng)) for data in samples])
    for data, output in zip(samples, outputs, strict=True):
        assert "".join(output) == data.decode(errors="replace"), data


def test_the_text_ends_before_the_first_stop_however_it_is_split(stream):
    rng = random.Random(1)
    cases = []
    for _ in range(4000):
        stops = ["".join(rng.choices("aab猫\ufffd", k=rng.randrange(6))) for _ in range(3)]
        data = b"".join(rng.choices([b"a", b"a", b"b", "猫".encode(), b"\xe7"], k=14))
        cases.append((stops, data))
    outputs = stream([([s.encode() for s in stops], split(data, rng)) for stops, data in cases])
    for (stops, data), (*texts, stop) in zip(cases, outputs, strict=True):
        assert ("".join(texts), stop) == cut_at_stop(data.decode(errors="replace"), stops)


def test_only_a_possible_stop_is_held_back(stream):
    pieces = [b"hi", b" Mi", b"ra", b"? M", b"x\xe7\x8c", b"\xab "]
    assert stream([([b" Mira:"], pieces)]) == [["hi", "", "", " Mira?", " Mx", "猫", " ", ""]]


@pytest.mark.parametrize(
    "stops, error",
    [([b"a"] * 1025, "1024"), ([b"a" * 4097], "4096"), ([b"\x8c"], "UTF-8"), ([b"a\xe7"], "UTF-8")],
)
def test_limits(stream, stops, error):
    with pytest.raises(ValueError, match=error):
        stream([(stops, [])])
