"""With --context-shift a reply outlasts its context, and goes on as the shorter prompt would."""

import pytest

from harness import tokens

CONTEXT = 128


@pytest.mark.parametrize(
    "shape, n_keep, kept",
    [("qwen3-4b", 10, 10), ("gemma3-4b", -1, 70), ("qwen3.8-27b", 1000, CONTEXT * 3 // 4)],
)
def test_a_shift_keeps_the_start_and_the_newer_half(serve, model, tmp_path, shape, n_keep, kept):
    # The draft model and the disk follow a sequence too.
    others = ["-md", model(shape), "--cache-dir", tmp_path]
    server = serve(model(shape), "-c", CONTEXT, "--context-shift", *others)
    sequence, expected = tokens(70), []
    while len(expected) < 130:
        more = server.complete(sequence, CONTEXT + 1 - len(sequence), cache_prompt=False)
        assert not more["truncated"]
        expected += more["tokens"]
        sequence += more["tokens"]
        del sequence[kept : kept + (CONTEXT - kept) // 2]
    # A phrase makes the reply hold tokens back, and the second request finds a cache.
    for more in ({}, {"banned_strings": ["a" * 200]}):
        reply = server.complete(tokens(70), 130, n_keep=n_keep, **more)
        assert reply["tokens"] == expected[:130] and reply["truncated"]
    assert server.metrics()["suri_pages_in_use"] == 0


def test_where_a_reply_ends(suri, serve, model):
    server = serve(model(), "-c", 64, "--context-shift", "--keep", 4)
    assert len(server.complete(tokens(20), -1)["tokens"]) == 640
    assert len(server.complete(tokens(20), -2)["tokens"]) == 45
    assert server.post("/completion", {"prompt": tokens(64)}).status_code == 400
    assert "n_discard" in server.post("/completion", {"prompt": "a", "n_discard": 4}).text
    flags = ["run", model(), "-no-cnv", "-p", "a", "-c", 64, "-n", 200, "-l", "97+100"]
    assert suri(*flags, "--context-shift").stdout == "a" * 200 + "\n"
    assert len(suri(*flags).stdout) <= 65


def test_shifts_amid_banned_phrases_and_a_grammar(serve, model):
    server = serve(model(), "-c", 16, "--context-shift")
    request = {"grammar": "root ::= [ab]{150}", "banned_strings": ["aaa", "bbb"], "seed": 1}
    text = server.ask("/completion", prompt="a", temperature=50, **request)["content"]
    assert len(text) == 150 and "aaa" not in text and "bbb" not in text
