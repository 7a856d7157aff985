"""Phi-3.5's LongRoPE: transformers has one set of factors up to 64 tokens here, and one beyond."""

import pytest

import checkpoints
from harness import tokens

pytestmark = pytest.mark.slow


def test_each_side_of_the_original_context_matches_transformers(suri, serve, tmp_path):
    reference = checkpoints.save_checkpoint("phi3-longrope", tmp_path / "in")
    suri("convert", tmp_path / "in", tmp_path / "model.gguf", "--type", "F32")
    server = serve(tmp_path / "model.gguf", "-c", 256)
    # The prompts share their start, which the cache must not carry from one side to the other.
    for length in (60, 90, 64, 65, 20):
        prompt = tokens(90)[:length]
        reply = server.complete(prompt, 8, n_probs=20)
        assert len(reply["completion_probabilities"]) == 8
        for count, step in enumerate(reply["completion_probabilities"]):
            truth = checkpoints.logprobs(reference, prompt + reply["tokens"][:count])[-1]
            got = {top["id"]: top["logprob"] for top in step["top_logprobs"]}
            assert got == pytest.approx({token: truth[token] for token in got}, abs=0.02)
