"""Speculative decoding and banned phrases, through the program."""

import re

import gguf
import numpy as np
import pytest

from harness import extended, rewrite, together, tokens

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


def with_a_good_predictor(source, target):
    """The layers add little, so a token mostly decides the next. The prediction layer passes that
    token on, and so is often right, but its hidden input and its attention still count."""

    def change(name, values):
        if name.endswith("eh_proj.weight"):
            return np.eye(*values.shape, dtype=np.float32) + 0.03 * values
        if name.endswith(("output_norm.weight", "head_norm.weight", "enorm.weight")):
            return np.ones_like(values)
        is_blocks_end = re.search(r"(attn_output|ssm_out|ffn_down\w*)\.weight", name)
        return 0.002 * values if is_blocks_end else values

    return rewrite(source, target, tensor=change)


def with_tensors(source, target, is_kept):
    reader = gguf.GGUFReader(source)
    return extended(source, target, dropped=[t.name for t in reader.tensors if not is_kept(t.name)])


@pytest.mark.parametrize("shape", ["qwen3.8-27b", "glm4.7-flash"])
def test_a_prediction_layer_guesses_by_default_and_changes_no_reply(serve, model, shape, tmp_path):
    path = with_a_good_predictor(model(shape, "F16", layers=8, predicts=1), tmp_path / "both.gguf")
    cases = [(tokens(70), {}), (tokens(300), SAMPLED), (tokens(300)[:200], {})]

    def replies(server):
        def ask(case):
            return server.complete(case[0], 40, n_probs=1, **case[1])

        return [*map(ask, cases), *together(ask, cases)]

    plain, predicted = replies(serve(path, *OFF)), replies(serve(path))
    assert list(map(trace, predicted)) == list(map(trace, plain))
    right, wrong = guesses(predicted[:3])
    assert right > 25 and wrong > 0


@pytest.mark.parametrize("half", ["token", "hidden"])
def test_a_prediction_layer_gets_each_token_with_the_hidden_state_before_it(
    serve, model, half, tmp_path
):
    """The model counts. A layer that counts on from either half of its input is never wrong."""
    cycle, width = 251, 256
    states = np.eye(width, dtype=np.float32)[np.arange(1531) % cycle]
    head = np.zeros_like(states)
    head[256 : 256 + cycle] = states[255 : 255 + cycle]
    same = np.eye(width, dtype=np.float32)
    one_on = same[:, np.r_[1:cycle, 0, cycle:width]]
    mixer = np.hstack([same, 0 * same] if half == "token" else [0 * same, one_on])
    chosen = {
        "token_embd.weight": states,
        "output.weight": head,
        "blk.4.nextn.eh_proj.weight": mixer,
    }

    def change(name, values):
        return chosen.get(name, np.full_like(values, "norm" in name))

    path = rewrite(model("qwen3.8-27b", "F16", predicts=1), tmp_path / "counts.gguf", tensor=change)
    server = serve(path, "-ub", 32)
    for reply in together(
        lambda length: server.complete(list(range(300, 300 + length)), 60), [70, 3]
    ):
        assert reply["tokens"] == list(range(reply["tokens"][0], reply["tokens"][0] + 60))
        right, wrong = guesses([reply])
        assert right > 30 and wrong == 0


def test_a_companion_file_has_the_prediction_layer(serve, model, tmp_path):
    both = with_a_good_predictor(model("qwen3.8-27b", "F16", predicts=1), tmp_path / "both.gguf")
    path = with_tensors(both, tmp_path / "name-F32.gguf", lambda name: "blk.4." not in name)

    def guessed(*flags):
        return guesses([serve(*flags).complete(tokens(70), 40)])

    without = guessed(path)
    companion = with_tensors(
        both, tmp_path / "mtp-name-Q8_0.gguf", lambda name: not re.match(r"blk\.[0-3]", name)
    )
    assert guessed(path) == guessed(both) != without
    path = path.rename(tmp_path / "name-UD-Q4_K_XL.gguf")
    renamed = companion.rename(tmp_path / "mtp-name.gguf")
    assert guessed(path) == guessed(both)
    renamed = renamed.rename(tmp_path / "mtp-name-it.gguf")
    assert guessed(path, "-md", renamed) == guessed(both)
    companion.write_bytes(b"GGUF, cut short")
    assert guessed(path) == without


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
