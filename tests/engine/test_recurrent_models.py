"""Recurrent layers and shared keys: what a prompt costs, and that no bit depends on the cache."""

import pytest

from harness import together, tokens

pytestmark = pytest.mark.slow

RECURRENT = ["qwen3.8-27b", "nemotron3-nano"]
PROMPT = tokens(300)


def trace(server, prompt, count=24, **more):
    reply = server.complete(prompt, count, n_probs=1, **more)
    return [(step["id"], step["logprob"]) for step in reply["completion_probabilities"]]


@pytest.mark.parametrize("shape", [*RECURRENT, "gemma4-e4b", "glm4.7-flash", "qwen3.8-flash-next"])
def test_no_bit_depends_on_the_cache_the_neighbours_or_the_steps(serve, model, shape):
    fresh = serve(model(shape), "--draft-max", 0)
    reply = [token for token, _ in trace(fresh, PROMPT)]
    prompts = [
        PROMPT,
        PROMPT,
        PROMPT[:250] + tokens(30),
        PROMPT + reply + tokens(9),
        PROMPT[:137],
        tokens(3),
    ]
    wanted = [trace(fresh, prompt, cache_prompt=False) for prompt in prompts]

    server = serve(model(shape), "-t", 3, "-ub", 37)
    assert [trace(server, prompt) for prompt in prompts] == wanted
    assert together(lambda prompt: trace(server, prompt), prompts) == wanted
    # These do not all fit in the cache, so some wait or are paused.
    cramped = serve(model(shape), "-c", 512)
    assert together(lambda prompt: trace(cramped, prompt), prompts) == wanted


@pytest.mark.parametrize("shape", RECURRENT)
def test_a_retry_or_an_edit_of_the_end_computes_little(serve, model, shape):
    server, prompt = serve(model(shape)), tokens(900)

    def computed(prompt):
        return server.complete(prompt, 4)["timings"]["prompt_n"]

    assert computed(prompt) == 900
    assert computed(prompt) <= 8
    assert computed(prompt[:-30] + tokens(30)) < 100


def test_the_turn_after_many_tool_calls_resumes_at_the_users_last_message(serve, model):
    server = serve(model("qwen3.8-27b"), "-c", 4096)

    def cached(*turns):
        messages = [{"role": role, "content": text} for role, text in turns]
        reply = server.ask("/v1/chat/completions", messages=messages, max_tokens=4)
        return reply["timings"]["cache_n"]

    start = [("system", "1" * 100), ("user", "2" * 500)]
    steps = []
    for step in range(12):
        cached(*start, *steps)
        steps += [("assistant", "3" * 20), ("tool", str(step % 10) * 100)]
    # Templates drop all the steps' reasoning at this point.
    assert cached(*start, ("assistant", "4" * 20), ("user", "5")) > 600


def test_a_chat_pays_only_for_its_new_tokens(serve, model):
    server = serve(model("qwen3.8-27b"), "-c", 4096)

    def computed(*texts):
        roles = ["system", *["user", "assistant"] * len(texts)]
        messages = [
            {"role": role, "content": text} for role, text in zip(roles, texts, strict=False)
        ]
        reply = server.ask("/v1/chat/completions", messages=messages, max_tokens=4)
        return reply["timings"]["prompt_n"]

    # A digit is a token, and the template adds under 25 around each message.
    chat = ["1" * 600, "2" * 200]
    assert computed(*chat) > 800
    for turn in range(8):
        # The reply is not what the model wrote, as when a template drops its reasoning.
        chat += ["3" * 20, str(turn) * 150]
        assert computed(*chat) < 170 + 50
    assert computed(*chat) < 25
    assert computed(*chat[:-1], "9" * 150) < 150 + 50
    assert computed(chat[0], "8" * 10) < 10 + 50
