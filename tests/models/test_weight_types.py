"""A model in a low-bit or small float type computes what its copy in F32 does, and a matrix's
`.scale` tensor multiplies its numbers."""

import gguf
import numpy as np
import pytest

import synth_gguf
from harness import SEED, extended, rewrite, tokens

# The error's deviation over that of the logprobs. Inputs rounded to bytes give about 0.03.
BYTE_INPUT_ERROR = 0.05
FLOAT_ERROR = 0.002
# Every expert is used, so that rounding cannot change the choice of them.
FIELDS = {"qwen3-30b-a3b": {"experts": 3, "experts_used": 3}}


def relative_error(server, truth):
    errors = []
    for prompt in map(tokens, (1, 7, 20, 40)):
        got, wanted = (side.logprobs(prompt, 1531) for side in (server, truth))
        got, wanted = np.array([(got[token], wanted[token]) for token in wanted]).T
        errors.append((got - wanted).std() / wanted.std())
    return np.mean(errors)


def fold_scales(path, plain, target):
    """Copies `plain`, with each matrix times the scale that `path` has for it, and scales of 1."""
    scales = {
        t.name.replace(".scale", ".weight"): t.data
        for t in gguf.GGUFReader(path).tensors
        if t.name.endswith(".scale")
    }

    def fold(name, values):
        if name.endswith(".scale"):
            return np.ones_like(values)
        if name not in scales:
            return values
        return values * scales[name].reshape(*values.shape[:-2], 1, 1)

    return rewrite(plain, target, tensor=fold)


@pytest.mark.parametrize(
    ("shape", "kind"),
    [
        *(("llama3-8b", kind) for kind in [*synth_gguf.LOW_BIT, *synth_gguf.SCALED]),
        ("qwen3-30b-a3b", "NVFP4"),
        ("gpt2", "F8_E4M3"),
    ],
)
def test_a_type_agrees_with_f32(suri, serve, model, tmp_path, shape, kind):
    path, decoded = model(shape, kind, **FIELDS.get(shape, {})), tmp_path / "decoded.gguf"
    assert kind in suri("info", path).stdout
    suri("convert", path, decoded, "--type", "F32")
    truth = fold_scales(decoded, decoded, tmp_path / "truth.gguf")
    error = relative_error(serve(path, "-c", 64), serve(truth, "-c", 64))
    assert error < (FLOAT_ERROR if kind == "F8_E4M3" else BYTE_INPUT_ERROR)


# Between them: an output matrix and a tied one, biases, a fused QKV, positions and experts.
@pytest.mark.parametrize("shape", ["qwen2.5-0.5b", "gpt2", "qwen3-30b-a3b"])
def test_every_matrix_may_have_a_scale(serve, model, tmp_path, shape):
    plain, rng = model(shape, "F32", **FIELDS.get(shape, {})), np.random.default_rng(SEED)
    added = {"blk.0.attn_k.k_scale": [3.0], "blk.0.attn_v.v_scale": [3.0]}
    for t in gguf.GGUFReader(plain).tensors:
        if t.data.ndim > 1:
            for suffix in (".scale", ".input_scale"):
                matrices = t.data.shape[:-2] or 1
                added[t.name.replace(".weight", suffix)] = rng.uniform(0.6, 1.4, matrices)
    path = extended(plain, tmp_path / "scaled.gguf", tensors=added)
    truth = fold_scales(path, plain, tmp_path / "truth.gguf")
    assert relative_error(serve(path, "-c", 64), serve(truth, "-c", 64)) < FLOAT_ERROR


@pytest.mark.parametrize(
    ("shape", "name", "values", "complaint"),
    [
        ("llama3-8b", "blk.0.ffn_up.scale", [1] * 512, "only one scale for each matrix"),
        ("llama3-8b", "blk.0.ffn_up.scale", [np.nan], "not finite"),
        ("qwen3-30b-a3b", "blk.0.ffn_up_exps.scale", [1], "each of the 8 experts"),
        ("llama3-8b", "blk.0.ffn_norm.scale", [2], "has no place"),
        ("llama3.2-1b", "output.scale", [2], "has no place"),
    ],
)
def test_any_other_scale_is_refused(suri, model, tmp_path, shape, name, values, complaint):
    path = extended(model(shape), tmp_path / "odd.gguf", tensors={name: values})
    done = suri("embed", path, "-p", "ab cd", "-c", 64, check=False)
    assert done.returncode == 1
    assert name in done.stderr and complaint in done.stderr
