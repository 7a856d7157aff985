"""Log-probabilities agree with llama.cpp, for every architecture and weight type."""

import numpy as np
import pytest

import synth_gguf
from harness import rewrite, tokens

pytestmark = pytest.mark.slow

LENGTHS = (1, 2, 7, 33, 64, 100, 257, 600)
TOLERANCE = 0.02  # mean error of the ten likeliest logprobs; a wrong rotation or scale gives > 0.1


def error(server, truth):
    errors = []
    for prompt in map(tokens, LENGTHS):
        got = server.logprobs(prompt, 200)
        errors += [abs(got.get(i, -99) - value) for i, value in truth.logprobs(prompt, 10).items()]
    return np.mean(errors)


@pytest.mark.parametrize(
    "shape", ["llama3-8b", "llama3.2-1b", "causallm-14b", "qwen2.5-0.5b", "gpt2"]
)
def test_architecture(serve, oracle, model, shape):
    path = model(shape, "F32")
    assert error(serve(path, "-c", 1024), oracle(path, "-c", 1024)) < TOLERANCE


@pytest.mark.parametrize("kind", ["F16", "BF16", "Q4_K_M", "Q5_K_M", *synth_gguf.SCALE_FIELDS])
def test_weight_type_is_as_accurate_as_in_llama_cpp(serve, oracle, model, tmp_path, kind):
    path = model("llama3-8b", kind)
    truth = oracle(rewrite(path, tmp_path / "f32.gguf", tensor=lambda _, values: values))
    peer = oracle(path, "-ub", 16)  # small batches keep it on its integer kernels, away from BLAS
    assert error(serve(path), truth) < 1.6 * error(peer, truth) + 0.01


def test_decoding_agrees_with_prefill(serve, oracle, model):
    path, prompt = model("llama3-8b", "F32"), tokens(40)
    steps = serve(path).complete(prompt, 80, n_probs=1)
    truth = oracle(path)
    for i in (1, 30, 79):
        step = steps["completion_probabilities"][i]
        expected = truth.logprobs(prompt + steps["tokens"][:i], 200)[step["id"]]
        assert step["logprob"] == pytest.approx(expected, abs=0.05)


def test_more_than_65535_output_rows(serve, oracle, model):
    path = model("causallm-14b", "Q5_1", vocab=152064, ffn=416)
    got, expected = serve(path).logprobs(tokens(50), 400), oracle(path).logprobs(tokens(50), 20)
    assert max(expected) > 65535
    assert np.mean([abs(got.get(i, -99) - value) for i, value in expected.items()]) < 0.15
