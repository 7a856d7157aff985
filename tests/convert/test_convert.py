"""Converted checkpoints, as llama.cpp, llama-quantize and the gguf package see them."""

import json
import shutil
import subprocess
from functools import cache

import gguf
import numpy as np
import pytest
import torch

import checkpoints
from checkpoints import edit_json, edit_tensors, save_checkpoint
from harness import tokens

# llama.cpp's defaults round the KV cache to halves.
EXACT = ("-c", 256, "-np", 1, "-ctk", "f32", "-ctv", "f32", "-fa", "off", "-t", 1, "--no-warmup")


@pytest.fixture
def convert(suri, tmp_path):
    """convert(source, type) -> the output's path; with `refused`, the error's text."""

    def run(source, kind="F32", name="out.gguf", refused=False):
        before = set(tmp_path.iterdir())
        done = suri("convert", source, tmp_path / name, "--type", kind, check=False)
        assert done.returncode == int(refused), done.stderr
        if not refused:
            return tmp_path / name
        assert set(tmp_path.iterdir()) == before
        return done.stderr

    return run


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    """saved(name, **overrides) -> a folder that tests share, and its model."""

    @cache
    def save(name, **overrides):
        folder = tmp_path_factory.mktemp(name)
        return folder, save_checkpoint(name, folder, **overrides)

    return save


@pytest.fixture
def copy_of(saved, tmp_path):
    return lambda name: shutil.copytree(saved(name)[0], tmp_path / name)


def tensors_of(path):
    return {tensor.name: tensor for tensor in gguf.GGUFReader(path).tensors}


def values_of(tensor):
    return gguf.dequantize(tensor.data, tensor.tensor_type)


def key_of(path, key):
    return gguf.GGUFReader(path).fields[key].contents()


@pytest.mark.parametrize("name", checkpoints.DECODERS)
def test_llama_cpp_gives_the_logits_of_transformers(saved, convert, oracle, name):
    folder, model = saved(name)
    prompt = tokens(70)
    actual = oracle(convert(folder), *EXACT).logprobs(prompt, 50)
    expected = checkpoints.logprobs(model, prompt)[-1]
    # llama.cpp looks GELU up in a table of halves.
    tolerance = 2e-2 if name.startswith(("gemma", "gpt2")) else 1e-3
    np.testing.assert_allclose(list(actual.values()), expected[list(actual)], atol=tolerance)


@pytest.mark.parametrize("name", checkpoints.EMBEDDERS)
def test_llama_cpp_gives_the_embedding_of_transformers(saved, convert, oracle, name):
    folder, model = saved(name)
    server = oracle(convert(folder), *EXACT, "--embedding")
    actual = server.ask("/v1/embeddings", input=tokens(70))["data"][0]["embedding"]
    np.testing.assert_allclose(actual, checkpoints.embedding(name, model, tokens(70)), atol=1e-3)


@pytest.mark.parametrize("name", checkpoints.RERANKERS)
def test_llama_cpp_gives_the_score_of_transformers(saved, convert, oracle, name):
    folder, model = saved(name)
    server = oracle(convert(folder), *EXACT, "--embedding")
    for prompt in tokens(70), tokens(9):
        actual = server.ask("/embedding", content=prompt, embd_normalize=-1)[0]["embedding"][0][0]
        assert actual == pytest.approx(checkpoints.score(model, prompt), abs=5e-3)


WIDE = {"hidden_size": 256, "intermediate_size": 256, "num_hidden_layers": 9}
MIXES = {
    "untied": ("llama", WIDE),
    "tied, with odd rows": ("llama-tied", WIDE | {"hidden_size": 96}),
    "70B": ("llama", {"num_hidden_layers": 80, "hidden_size": 32, "intermediate_size": 32}),
    "fused attention": ("gpt2", {"hidden_size": 256, "num_hidden_layers": 4, "n_inner": 256}),
    "eight experts": ("mixtral", WIDE | {"num_local_experts": 8, "num_hidden_layers": 2}),
    "four experts": ("qwen3moe", WIDE | {"num_hidden_layers": 4}),
    "encoder": ("bert-reranker", WIDE | {"num_hidden_layers": 2}),
}


@pytest.mark.parametrize(
    ("mix", "kind"),
    [(mix, kind) for mix in MIXES for kind in ("Q4_K_M", "Q4_0")]
    + [
        (mix, kind)
        for mix in ("tied, with odd rows", "fused attention")
        for kind in ("Q8_0", "Q5_K_M", "Q6_K", "BF16")
    ],
)
def test_types_and_errors_match_llama_quantize(saved, convert, llama_cpp, tmp_path, mix, kind):
    name, sizes = MIXES[mix]
    folder, _ = saved(name, **sizes)
    full, reference = convert(folder, "F32", "full.gguf"), tmp_path / "reference.gguf"
    command = [llama_cpp("llama-quantize"), full, reference, kind, "1"]
    subprocess.run(command, check=True, capture_output=True)
    output = convert(folder, kind.lower())
    assert convert(full, kind, "requantized.gguf").read_bytes() == output.read_bytes()
    assert key_of(output, "general.file_type") == key_of(reference, "general.file_type")

    exact, ours, theirs = tensors_of(full), tensors_of(output), tensors_of(reference)
    assert {n: t.tensor_type for n, t in ours.items()} == {
        n: t.tensor_type for n, t in theirs.items()
    }
    for name, tensor in ours.items():
        if tensor.tensor_type.name.endswith("_K"):
            error, limit = (np.std(values_of(t) - exact[name].data) for t in (tensor, theirs[name]))
            assert error <= limit * 1.005, name
            assert np.mean(values_of(tensor) == values_of(theirs[name])) > 0.85, name
        else:
            assert np.array_equal(values_of(tensor).flat, values_of(theirs[name]).flat), name


def test_rows_that_no_block_fits_stay_halves(saved, convert):
    tensors = tensors_of(convert(saved("llama", hidden_size=40)[0], "Q4_K_M"))
    assert tensors["blk.0.ffn_up.weight"].tensor_type.name == "F16"
    assert tensors["blk.0.ffn_down.weight"].tensor_type.name == "Q5_0"


@pytest.mark.parametrize(("dtype", "kind"), [(torch.bfloat16, "BF16"), (torch.float16, "F16")])
def test_a_folder_without_a_type_loses_nothing(suri, saved, convert, tmp_path, dtype, kind):
    folder, _ = saved("gemma2", dtype=dtype)
    pulled = suri("pull", folder, env={"SURI_CACHE": tmp_path}).stdout.strip()
    own, full = tensors_of(pulled), tensors_of(convert(folder))
    assert {t.tensor_type.name for t in own.values() if len(t.shape) > 1} == {kind}
    assert all(np.array_equal(values_of(own[name]), full[name].data) for name in full)


def test_shards_give_the_same_file(convert, tmp_path):
    folders = [tmp_path / size / "model" for size in ("1GB", "100KB")]
    for folder in folders:
        save_checkpoint("mixtral", folder, shard_size=folder.parent.name)
    assert convert(folders[0], name="whole.gguf").read_bytes() == convert(folders[1]).read_bytes()
    shard = next(folders[1].glob("model-00002-*"))
    shard.unlink()
    assert shard.name in convert(folders[1], refused=True)


def test_the_first_gpt2_layout_gives_the_same_file(copy_of, convert):
    def to_first_layout(tensors):
        for name in list(tensors):
            tensors[name.removeprefix("transformer.")] = tensors.pop(name)
        tensors["h.0.attn.bias"] = torch.ones(1, 1, 8, 8)
        tensors["h.1.attn.bias"] = torch.ones(1, 1, 8, 8, dtype=torch.bool)
        tensors["h.0.attn.masked_bias"] = torch.tensor(-1e4)
        tensors["lm_head.weight"] = tensors["wte.weight"].clone()

    folder = copy_of("gpt2")
    expected = convert(folder).read_bytes()
    edit_tensors(folder, to_first_layout)
    assert convert(folder).read_bytes() == expected


def test_a_config_saved_on_windows_gives_the_same_file(copy_of, convert):
    folder = copy_of("llama")
    expected = convert(folder).read_bytes()
    config = json.loads((folder / "config.json").read_text()) | {"limit": float("inf")}
    (folder / "config.json").write_text(json.dumps(config, indent=2), "utf-8-sig", newline="\r\n")
    assert convert(folder).read_bytes() == expected


def test_a_window_that_llama_cpp_would_not_read_ends_the_context(saved, convert):
    assert key_of(convert(saved("mistral", sliding_window=100)[0]), "llama.context_length") == 100


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("llama", {"model_type": "mamba"}, "model_type is mamba"),
        ("llama", {"architectures": ["LlamaForTokenClassification"]}, "ForTokenClassification"),
        ("llama", {"quantization_config": {"quant_method": "awq"}}, "already quantized"),
        ("llama", {"hidden_act": "relu"}, 'hidden_act is "relu"'),
        ("llama", {"num_attention_heads": 0}, "num_attention_heads should be a whole number"),
        ("llama", {"hidden_size": "64"}, "hidden_size should be a whole number"),
        ("llama", {"num_hidden_layers": 10**9}, "layers.2.input_layernorm.weight is missing"),
        ("llama", {"num_hidden_layers": 1}, "model.layers.1.input_layernorm.weight is unknown"),
        ("llama", {"intermediate_size": 97}, "is 96 x 64, but config.json implies 97 x 64"),
        ("llama", {"rope_parameters": {"rope_type": "odd"}}, "rope_parameters.rope_type is odd"),
        ("llama3", {"head_dim": 2**30}, "head_dim"),
        ("llama-tied", {"tie_word_embeddings": False}, "lm_head.weight is missing"),
        ("gemma2", {"query_pre_attn_scalar": 7}, "query_pre_attn_scalar is 7"),
        ("granite4", {"layer_types": ["attention", "mamba"]}, "Mamba"),
        ("qwen3moe", {"norm_topk_prob": False}, "norm_topk_prob"),
        ("gemma2", {"use_bidirectional_attention": True}, "use_bidirectional_attention"),
        ("gemma2", {"is_causal": False}, "is_causal"),
    ],
)
def test_a_bad_config_is_refused_by_name(copy_of, convert, name, change, message):
    folder = copy_of(name)
    edit_json(folder / "config.json", lambda config: config.update(change))
    assert message in convert(folder, refused=True)


@pytest.mark.parametrize(
    ("value", "kind", "message"),
    [(np.nan, "F32", "holds nan"), (np.inf, "Q4_0", "holds inf"), (1e6, "F16", "too large")],
)
def test_a_weight_out_of_range_is_refused_by_name(copy_of, convert, value, kind, message):
    folder, name = copy_of("llama"), "model.layers.1.mlp.up_proj.weight"
    edit_tensors(folder, lambda tensors: tensors[name][5, 5].fill_(value))
    error = convert(folder, kind, refused=True)
    assert name in error and message in error


def test_an_unknown_type_is_refused_with_the_list(saved, convert):
    assert "Q4_K_M, Q5_K_M" in convert(saved("llama")[0], "Q3", refused=True)


def test_a_quantized_file_is_copied_to_its_own_type_but_not_onto_itself(saved, convert):
    source = convert(saved("llama")[0], "Q4_0", "source.gguf")
    assert convert(source, "Q4_0").read_bytes() == source.read_bytes()
    assert "is the input file" in convert(source, "Q8_0", "source.gguf", refused=True)
