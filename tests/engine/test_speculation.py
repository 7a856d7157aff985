"""Speculative decoding and banned phrases, through the program."""

import re

import pytest

from harness import rewrite, together, tokens

pytestmark = pytest.mark.slow

OFF = ("--draft-max", 0)
SAMPLED = {"temperature": 0.7, "seed": 3, "repeat_penalty": 1.1}


def trace(reply):
    return [(step["id"], step["logprob"]) for step in reply["completion_probabilities"]]


def guesses(replies):
    """How many were right, and how many wrong."""
    right = sum(reply["timings"].get("draft_n_accepted", 0) for reply in replies)
    return right, sum(reply["timings"].get("draft_n", 0) for reply in replies) - right


@pytest.mark.parametrize("shape", ["llama3-8b", "gemma3-4b"])
def test_a_draft_model_changes_no_reply(serve, suri, model, shape, tmp_path):
    path, draft = model(shape, "F16"), tmp_path / "draft.gguf"
    suri("convert", path, draft, "--type", "Q4_0")
    cases = [(tokens(70), {}), (tokens(300), SAMPLED), (tokens(300)[:200], {})]

    def replies(server):
        def ask(case):
            return server.complete(case[0], 60, n_probs=1, **case[1])

        return [*map(ask, cases), *together(ask, cases)]

    plain, drafted = replies(serve(path, *OFF)), replies(serve(path, "-md", draft))
    assert list(map(trace, drafted)) == list(map(trace, plain))
    assert guesses(plain) == (0, 0)
    assert min(guesses(drafted)) > 0


def test_lookup_is_on_by_default_and_capped(serve, model):
    two_words = {"logit_bias": [[300, 100], [301, 100]], "n_probs": 1}
    plain, capped, default = (
        serve(model(), *flags).complete(tokens(20), 200, **two_words)
        for flags in (OFF, ("--draft-max", 1), ())
    )
    assert trace(plain) == trace(capped) == trace(default)
    assert guesses([plain]) == (0, 0)
    assert 0 < guesses([capped])[0] <= 100 and guesses([default])[0] > 0


@pytest.mark.parametrize("vocab", [1400, 1700])
def test_a_draft_may_have_other_padding(serve, model, vocab):
    path = model()
    draft = model(vocab=vocab, layers=1)
    prompt = [*tokens(20), 1499]
    plain, drafted = (
        serve(path, *flags).complete(prompt, 30, n_probs=1) for flags in (OFF, ("-md", draft))
    )
    assert trace(drafted) == trace(plain) and sum(guesses([drafted])) > 0


def test_a_draft_with_few_positions_stops_guessing_there(serve, model):
    path, draft = model("gpt2", "F16"), model("gpt2", "F16", layers=1, context=40)
    plain, drafted = (
        serve(path, "-c", 256, *flags).complete(tokens(36), 60, n_probs=1)
        for flags in (OFF, ("-md", draft))
    )
    assert trace(drafted) == trace(plain) and sum(guesses([drafted])) > 0


def test_an_unsuitable_draft_is_refused(suri, model, tmp_path):
    def swap(words):
        words[1200], words[1201] = words[1201], words[1200]
        return words

    swapped = rewrite(model(), tmp_path / "swapped.gguf", keys={"tokenizer.ggml.tokens": swap})
    for draft, cause in [
        (swapped, "token 1200 is"),
        (model(vocab=4000), "vocabulary has 4000 tokens"),
        (model("nomic-embed", "F16"), "cannot be a draft model"),
        (tmp_path / "missing.gguf", "missing.gguf"),
    ]:
        done = suri("run", "-m", model(), "-md", draft, "-p", "hi", "-n", 1, check=False)
        assert done.returncode == 1 and cause in done.stderr and draft.name in done.stderr


def test_the_plan_includes_the_draft(suri, model):
    def weights(*flags):
        text = suri("info", "-m", model(), "-c", 512, *flags).stdout
        number, unit = re.search(r"(?im)^\s*weights\D+([\d.]+) ([KM])iB", text).groups()
        return float(number) * (1024 if unit == "M" else 1)

    assert weights("-md", model()) == pytest.approx(2 * weights(), rel=0.1)
    assert weights("-md", model(), *OFF) == weights()


def test_a_banned_phrase_is_never_streamed(scripted):
    server = scripted([b"Cold", b" shi", b"vers", b" ran"])
    body = {"prompt": "go", "n_predict": 4, "temperature": 0, "stream": True}

    def pieces(*banned):
        return [e["content"] for e in server.events("/completion", **body, banned_strings=banned)]

    assert "".join(pieces("shiny")) == "Cold shivers ran"
    text = "".join(pieces("SHIVER"))
    assert text.startswith("Cold") and not text.startswith("Cold shi") and "shiver" not in text
