"""Long inputs, full caches, crowds and clients that leave."""

import time

import pytest

from harness import post_bytes, together, tokens

ENDLESS = {"prompt": "a", "n_predict": 65000, "ignore_eos": True}


@pytest.mark.slow
@pytest.mark.parametrize("context", [1058, 1591, 2050])
def test_any_context_length_is_usable_to_its_end(serve, model, context):
    server = serve(model("qwen2.5-0.5b", width=896, heads=14, kv_heads=2), "-c", context)
    assert len(server.complete(tokens(context - 9), 8)["tokens"]) == 8


@pytest.mark.parametrize("unit", ["a", " ", "7", "\n", "猫"])
def test_a_long_run_of_one_character_round_trips_quickly(serve, model, unit):
    server, text = serve(model()), unit * 300_000
    began = time.monotonic()
    ids = server.ask("/tokenize", content=text)["tokens"]
    assert time.monotonic() - began < 10  # guards against quadratic time only
    assert server.ask("/detokenize", tokens=ids)["content"] == text


def test_requests_that_overfill_the_cache_together_all_finish(serve, model):
    server = serve(model(), "-c", 512)
    replies = together(lambda salt: server.complete(tokens(100, salt), 300), range(4))
    assert [len(reply["tokens"]) for reply in replies] == [300] * 4


def test_two_hundred_clients(serve, model):
    server = serve(model())
    replies = together(lambda salt: server.complete(tokens(20, salt), 8), range(200))
    assert [len(reply["tokens"]) for reply in replies] == [8] * 200


@pytest.mark.parametrize("padding", [0, 100_000])
@pytest.mark.parametrize("stream", [False, True])
def test_work_stops_when_the_client_leaves(serve, model, stream, padding):
    server = serve(model("llama3.2-1b", layers=16), "-c", 65536, "-np", 1)
    with server.connect() as connection:
        connection.sendall(post_bytes("/completion", **ENDLESS, stream=stream, pad="x" * padding))
        time.sleep(0.5)
    assert server.post("/completion", {"prompt": "b", "n_predict": 1}, timeout=10).ok


def test_a_client_that_does_not_read_holds_up_nobody(serve, model):
    server = serve(model(), "-c", 65536, "-np", 2)
    with server.connect() as connection:
        connection.sendall(post_bytes("/completion", **ENDLESS, stream=True, n_probs=100))
        time.sleep(1)
        assert len(server.complete("b", 8)["tokens"]) == 8


@pytest.mark.slow
def test_alternating_conversations_stay_cached(serve, model):
    server, prompts = serve(model(), "-c", 8192), [tokens(500, salt) for salt in range(8)]
    for prompt in prompts:
        server.complete(prompt, 4)
    assert max(server.complete(p + tokens(5), 4)["timings"]["prompt_n"] for p in prompts) < 70
