"""A request takes memory and turns in proportion to what it asks for, however it is multiplied."""

import json
import random
import string

import pytest
import requests

from harness import tokens


def texts(count, length):
    rng = random.Random(0)
    return ["".join(rng.choices(string.ascii_lowercase, k=length)) for _ in range(count)]


def endless(server, **fields):
    body = {"prompt": "hi", "max_tokens": 1500, "ignore_eos": True, "stream": True} | fields
    return requests.post(server.url + "/v1/completions", json=body, stream=True, timeout=120)


@pytest.mark.slow  # a sanitizer's own memory would hide the server's
@pytest.mark.parametrize(
    "settings",
    [
        {"json_schema": {"type": "string", "pattern": "^[a-z]{3000,30000}$"}},
        {"grammar": "root ::= " + ". " * 15000},
        {"banned_strings": texts(1024, 250)},
        {"stop": texts(1024, 2000)},
    ],
    ids=lambda settings: next(iter(settings)),
)
@pytest.mark.parametrize("many", [{"n": 128}, {"prompt": ["hi"] * 128}], ids=["n", "prompts"])
def test_choices_share_what_is_compiled(serve, model, settings, many):
    server = serve(model())
    before = server.peak_mib()
    with endless(server, **settings, **many) as reply:
        assert reply.status_code == 200
        next(reply.iter_lines())
    assert server.peak_mib() - before < 128


def test_a_request_is_refused_for_the_memory_that_its_choices_would_take(serve, model):
    server = serve(model(), "-c", 600_000)
    reply = endless(server, prompt=[300] * 590_000, n=128)
    assert reply.status_code == 400
    assert "288 MiB" in reply.text


def test_a_later_request_does_not_wait_for_one_with_more_prompts_than_places(serve, model):
    server = serve(model(), "-c", 65536, "-np", 4)
    with endless(server, prompt=[tokens(8, salt) for salt in range(128)], max_tokens=-1) as reply:
        lines = (line for line in reply.iter_lines() if line)
        assert json.loads(next(lines).removeprefix(b"data: "))["choices"]
        assert len(server.complete("a", 3)["tokens"]) == 3
        assert "\nsuri_generations_total 1\n" in server.get("/metrics").text


def test_one_key_gets_no_cache_hit_from_another(serve, model):
    server = serve(model(), "--api-key", "alice,bob")

    def cached(headers):
        body = {"prompt": tokens(300), "n_predict": 1}
        return server.post("/completion", body, headers=headers).json()["timings"]["cache_n"]

    assert cached({"Authorization": "Bearer alice"}) == 0
    assert cached({"Authorization": "Bearer bob"}) == 0
    assert cached({"x-api-key": "alice"}) == 299
