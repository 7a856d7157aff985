"""Each architecture, converted from a tiny random checkpoint, computes what transformers does."""

import numpy as np
import pytest

import checkpoints
from harness import sentence, tokens

pytestmark = pytest.mark.slow

# Keys and values are cached as halves, which alone moves a log-probability by about 0.002. Leaving
# out any one setting or tensor moves it by more than 0.05.
TOLERANCE = 0.02


@pytest.fixture
def converted(suri, tmp_path):
    def convert(name, **overrides):
        reference = checkpoints.save_checkpoint(name, tmp_path / name, **overrides)
        suri("convert", tmp_path / name, tmp_path / "model.gguf", "--type", "F32")
        return reference, tmp_path / "model.gguf"

    return convert


@pytest.mark.parametrize("name", checkpoints.DECODERS)
def test_prefill_and_decoding(converted, serve, name):
    reference, path = converted(name)
    prompt = tokens(70)
    reply = serve(path, "-c", 256).complete(prompt, 8, n_probs=20)
    expected = checkpoints.logprobs(reference, prompt + reply["tokens"])[len(prompt) - 1 :]
    for step, truth in zip(reply["completion_probabilities"], expected, strict=False):
        errors = [abs(top["logprob"] - truth[top["id"]]) for top in step["top_logprobs"]]
        assert len(errors) == 20
        assert max(errors) < TOLERANCE


def test_ngrams_and_blocks_across_separators_and_steps(converted, serve):
    reference, path = converted("qwen4exp")
    end = checkpoints.END["eos_token_id"]
    prompt = [*tokens(20), end, *tokens(2), end, end, *tokens(7)]
    expected = checkpoints.logprobs(reference, prompt)
    server = serve(path, "-c", 256, "-ub", 5)
    # From the 28th token on, a block is dropped.
    for length in (1, 2, *range(21, len(prompt) + 1)):
        got = server.logprobs(prompt[:length], 20)
        assert max(abs(got[token] - expected[length - 1, token]) for token in got) < TOLERANCE


def test_longrope_on_each_side_of_the_original_context(converted, serve):
    reference, path = converted("phi3-longrope")
    server = serve(path, "-c", 256)
    # The prompts share their start, which the cache must not carry from one side to the other.
    for length in (60, 90, 64, 65, 20):
        prompt = tokens(90)[:length]
        reply = server.complete(prompt, 8, n_probs=20)
        assert len(reply["completion_probabilities"]) == 8
        for count, step in enumerate(reply["completion_probabilities"]):
            truth = checkpoints.logprobs(reference, prompt + reply["tokens"][:count])[-1]
            errors = [abs(top["logprob"] - truth[top["id"]]) for top in step["top_logprobs"]]
            assert max(errors) < TOLERANCE


@pytest.mark.parametrize(
    ("name", "settings"),
    [("mistral", {}), ("qwen2", {"use_sliding_window": True, "max_window_layers": 1})],
)
def test_a_window_applies_in_a_context_longer_than_it(converted, serve, name, settings):
    reference, path = converted(name, sliding_window=16, **settings)
    truth = checkpoints.logprobs(reference, tokens(70))[-1]
    got = serve(path, "-c", 256).logprobs(tokens(70), 20)
    assert max(abs(logprob - truth[token]) for token, logprob in got.items()) < TOLERANCE


@pytest.mark.parametrize("name", checkpoints.EMBEDDERS)
def test_embeddings(converted, serve, name):
    reference, path = converted(name)
    server = serve(path, "-c", 256, "-ub", 16)
    texts = [sentence(count) for count in (3, 20, 70)]
    for text, got in zip(texts, server.embed(*texts), strict=True):
        ids = server.ask("/tokenize", content=text, add_special=True)["tokens"]
        assert np.linalg.norm(got - checkpoints.embedding(name, reference, ids)) < 0.003


@pytest.mark.parametrize("name", checkpoints.RERANKERS)
def test_reranking(converted, serve, tmp_path, name):
    import tokenizers

    reference, path = converted(name)
    tokenizer = tokenizers.Tokenizer.from_file(str(tmp_path / name / "tokenizer.json"))
    query, documents = sentence(9), [sentence(count) for count in (4, 30, 90)]
    results = serve(path, "-c", 256).ask("/v1/rerank", query=query, documents=documents)["results"]
    assert len(results) == len(documents)
    for result in results:
        pair = tokenizer.encode(query, documents[result["index"]])
        expected = checkpoints.score(reference, pair.ids, pair.type_ids)
        assert result["relevance_score"] == pytest.approx(expected, abs=0.003)
