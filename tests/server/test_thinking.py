"""The budget for reasoning, and what stop strings do around it."""

import json

import pytest
from protocol_cases import QUESTION, SAMPLED, TEMPLATE, template_flags

import harness

CHAT = "/v1/chat/completions"
OPENING = TEMPLATE + "{{ '<think>' if enable_thinking }}"


@pytest.fixture(scope="module")
def thinker(build_dir, model):
    """A random model whose prompt opens a thought, which it never closes by itself."""
    flags = "-c", 512, "-t", 1, "--chat-template", OPENING, "--reasoning-budget", 12
    with harness.Server([build_dir / "suri", "serve"], model(), *flags) as server:
        yield server
        server.stop()


def reply(server, **fields):
    """The message, and the bytes of each token."""
    ask = SAMPLED | {"messages": QUESTION, "max_tokens": 40} | fields
    choice = server.ask(CHAT, **ask, logprobs=True)["choices"][0]
    # Without log-probabilities, the engine may choose from a shortlist.
    assert server.ask(CHAT, **ask)["choices"][0]["message"] == choice["message"]
    return choice["message"], [bytes(token["bytes"]) for token in choice["logprobs"]["content"]]


def test_a_budget_closes_the_thought_and_changes_nothing_before(thinker):
    free, free_tokens = reply(thinker, reasoning_budget_tokens=1000)
    assert (free["content"], len(free_tokens)) == ("", 40)
    for budget, fields in [
        (12, {}),
        (5, {"reasoning_budget": 5}),
        (5, {"thinking_budget_tokens": 5, "banned_strings": ["k>zzzz", "</thinking"]}),
        (20, {"reasoning_budget_tokens": 20}),
    ]:
        message, tokens = reply(thinker, **fields)
        assert tokens[:budget] == free_tokens[:budget]
        # A character that has been begun is finished first.
        late = next(i for i in range(3) if b"".join(tokens[budget + i :]).startswith(b"</think>"))
        thought = b"".join(tokens[: budget + late]).decode(errors="replace")
        assert message["reasoning_content"] == thought.strip(" \t\r\n") and message["content"]


def test_a_budget_of_zero_turns_thinking_off(thinker):
    assert "reasoning_content" not in reply(thinker, reasoning_budget=0)[0]


def test_a_schema_governs_what_follows_a_budgeted_thought(thinker):
    for seed in range(4):
        message, _ = reply(thinker, json_schema={"enum": ["a", 1]}, seed=seed, ignore_eos=False)
        assert message["reasoning_content"] and json.loads(message["content"]) in ("a", 1)


def test_anthropics_budget(thinker):
    ask = SAMPLED | {"messages": QUESTION, "max_tokens": 40}
    blocks = thinker.ask("/v1/messages", **ask, thinking={"type": "enabled", "budget_tokens": 5})
    thought, text = blocks["content"]
    message, _ = reply(thinker, reasoning_budget=5)
    assert (thought["thinking"], text["text"]) == (message["reasoning_content"], message["content"])


def test_a_last_message_of_the_assistants_is_continued(thinker):
    def ending(last, **fields):
        messages = [*QUESTION, {"role": "assistant", **last}]
        prompt = thinker.ask("/apply-template", messages=messages, **fields)["prompt"]
        return prompt.partition("assistant\n")[2]

    assert ending({"content": "Ye"}) == "Ye"
    assert ending({"reasoning_content": "Hm"}) == "<think>Hm"
    assert ending({"content": ""}) == "<think>"
    assert ending({"content": "Ye"}, add_generation_prompt=True).endswith("assistant\n<think>")


def test_stop_strings_spare_a_thought_and_see_control_tokens(scripted, tmp_path):
    pieces = [b"\n<think>", b"A: b\n", b"</think>\n\n", b"Yes", b"<|im_start|>", b"A:", b" no"]
    server = scripted(pieces, *template_flags(tmp_path))
    for stop, content in [
        (["\n", "A:"], "Yes"),
        (["<|im_start|>"], "Yes"),
        (["s<|im_start|>A"], "Ye"),
        (["<|im_start|>B"], "YesA: no"),
        (["</think>"], ""),
    ]:
        choice = server.ask(CHAT, messages=QUESTION, temperature=0, stop=stop)["choices"][0]
        message = choice["message"]
        assert (message["reasoning_content"], message["content"]) == ("A: b", content), stop
