"""One model as different writers lay it out gives one answer, and a wrong key never crashes."""

import gguf
import numpy as np
import pytest

from harness import extended, tokens

pytestmark = pytest.mark.slow


def rewritten(source, target, architecture=None, keys=None, renames=None, fusions=None):
    """`keys` lack the architecture, and None drops one. `renames` replaces the ends of names.
    `fusions` maps the end of a new name to those of the two tensors whose rows it has."""
    reader = gguf.GGUFReader(source)
    own = reader.fields["general.architecture"].contents()
    writer = gguf.GGUFWriter(target, architecture or own)
    keys = {f"{own}.{key}": value for key, value in (keys or {}).items()}
    for key, field in reader.fields.items():
        if key not in keys and not key.startswith("GGUF.") and key != "general.architecture":
            writer.add_key_value(key.replace(own, writer.arch), field.contents(), *field.types)
    for key, value in keys.items():
        if value is not None:
            writer.add_key_value(
                key.replace(own, writer.arch), value, gguf.GGUFValueType.get_type(value)
            )
    tensors = {tensor.name: tensor.data for tensor in reader.tensors}
    for fused, (first, second) in (fusions or {}).items():
        for name in [name for name in tensors if name.endswith(first)]:
            halves = [tensors.pop(name), tensors.pop(name.replace(first, second))]
            tensors[name.replace(first, fused)] = np.concatenate(halves, axis=-2)
    for name, values in tensors.items():
        for old, new in (renames or {}).items():
            name = name.replace(old, new)
        writer.add_tensor(name, values)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return target


VARIANTS = {
    "fused Qwen": (
        "qwen3.6-35b-a3b",
        {
            "fusions": {
                "attn_qkv_gate.weight": ("attn_qkv.weight", "attn_gate.weight"),
                "ssm_beta_alpha.weight": ("ssm_beta.weight", "ssm_alpha.weight"),
                "ffn_gate_up_exps.weight": ("ffn_gate_exps.weight", "ffn_up_exps.weight"),
            }
        },
    ),
    "fused Flash-Next": (
        "qwen3.8-flash-next",
        {
            "fusions": {
                f"hc_{half}_down_inject.weight": (
                    f"hc_{half}_down.weight",
                    f"hc_{half}_inject.weight",
                )
                for half in ("attn", "ffn")
            }
        },
    ),
    "Ollama's Qwen": (
        "qwen3.8-27b",
        {
            "keys": {
                "attention.head_count_kv": [0, 0, 0, 2],
                "ssm.v_head_reordered": True,
                "rope.dimension_sections": [11, 11, 10],
                "mrope_sections": [11, 11, 10],
                "rope.mrope_interleaved": True,
                "image_token_id": 5,
            },
            "renames": {"ssm_dt.bias": "ssm_dt"},
        },
    ),
    "Ollama's gpt-oss": (
        "gpt-oss-20b",
        {
            "architecture": "gptoss",
            "keys": {"rope.scaling.type": None, "expert_feed_forward_length": None},
            "renames": {
                "attn_output": "attn_out",
                "attn_sinks.weight": "attn_sinks",
                "post_attention_norm": "ffn_norm",
            },
        },
    ),
    "Ollama's GLM": (
        "glm4.7-flash",
        {
            "architecture": "glm4moelite",
            "keys": {
                "attention.head_count_kv": 4,
                "attention.key_length": 256,
                "attention.value_length": 256,
            },
        },
    ),
    "Nemotron's other epsilon": (
        "nemotron3-nano",
        {"keys": {"attention.layer_norm_rms_epsilon": None, "attention.layer_norm_epsilon": 1e-5}},
    ),
}


@pytest.mark.parametrize("name", VARIANTS)
def test_another_layout_gives_the_same_bits(serve, model, tmp_path, name):
    shape, changes = VARIANTS[name]
    path = model(shape, "F16")
    variant = rewritten(path, tmp_path / "variant.gguf", **changes)
    assert serve(variant).logprobs(tokens(40), 5) == serve(path).logprobs(tokens(40), 5)


def test_the_prediction_layer_of_flash_next_is_passed_over_quietly(serve, model):
    server = serve(model("qwen3.8-flash-next", predicts=1))
    assert len(server.complete(tokens(9), 3)["tokens"]) == 3
    assert "warning" not in server.output()


def test_flash_next_without_its_block_size_warns_and_can_be_given_one(serve, model, tmp_path):
    path, key = model("qwen3.8-flash-next", "F16"), "attention.compress_ratios"
    zeros = rewritten(path, tmp_path / "zeros.gguf", keys={key: [0] * 4})
    dense, mended = serve(zeros), serve(zeros, "--override-kv", f"qwen4exp.{key}=int:4")
    assert f"{key}=int:4" in dense.output() and "warning" not in mended.output()
    wanted = serve(path).logprobs(tokens(70), 5)
    assert dense.logprobs(tokens(70), 5) != mended.logprobs(tokens(70), 5) == wanted


def test_a_head_of_ngrams_beyond_its_table_is_refused(suri, model, tmp_path):
    keys = {"ple.head_vocab_sizes": [251] * 15 + [252]}
    path = rewritten(model("qwen3.8-flash-next", "F16"), tmp_path / "odd.gguf", keys=keys)
    assert "ple.head_vocab_sizes go beyond" in suri("info", path, check=False).stderr


def test_each_of_gemma_4s_experts_has_a_scale_under_either_name(serve, model, tmp_path):
    path, scales = model("gemma4-26b", "Q8_0"), np.linspace(0.2, 2, 8)
    answers = [serve(path).logprobs(tokens(40), 5)]
    for name in ("ffn_down_exps.scale", "ffn_gate_inp.per_expert_scale"):
        scaled = extended(path, tmp_path / name, tensors={f"blk.0.{name}": scales})
        answers.append(serve(scaled).logprobs(tokens(40), 5))
    assert answers[0] != answers[1] == answers[2]


@pytest.mark.parametrize(
    "shape",
    [
        "qwen3.6-35b-a3b",
        "gemma4-e4b",
        "gpt-oss-20b",
        "nemotron3-nano",
        "glm4.7-flash",
        "qwen3.8-flash-next",
    ],
)
def test_no_size_in_a_key_crashes(suri, model, shape):
    path = model(shape, "Q4_0")
    for key, field in gguf.GGUFReader(path).fields.items():
        if field.types[-1] not in (
            gguf.GGUFValueType.UINT32,
            gguf.GGUFValueType.INT32,
        ) or key.startswith(("GGUF", "general", "tokenizer")):
            continue
        for value in (1, 3, 2**24):
            flags = ("--override-kv", f"{key}=int:{value}", "-c", 256, "-t", 1)
            done = suri("run", path, "-p", "ab", "-n", 2, "-no-cnv", *flags, check=False)
            assert done.returncode == 0 or "error:" in done.stderr, key
