"""Each key and tensor of a GGUF file takes effect, is known to change nothing, or is refused."""

import pytest

from harness import extended, tokens


@pytest.fixture
def embed_with(suri, model, tmp_path):
    """embed_with(shape, keys, tensors) -> the finished `embed` of that model, with those added."""

    def run(shape, keys=None, tensors=()):
        path = extended(model(shape), tmp_path / "odd.gguf", keys, dict.fromkeys(tensors, [1] * 32))
        return suri("embed", path, "-p", "ab cd", "-c", 64, check=False)

    return run


@pytest.mark.parametrize(
    ("shape", "tensor"),
    [
        ("llama3-8b", "blk.1.ssm_a.weight"),
        ("llama3-8b", "rope_factors_long.weight"),
        ("qwen3-4b", "dense_2.weight"),
        ("qwen3-4b", "cls.output.weight"),
        ("nomic-embed", "output_norm.weight"),
    ],
)
def test_a_tensor_that_would_go_unused_is_refused(embed_with, shape, tensor):
    done = embed_with(shape, tensors=[tensor])
    assert done.returncode == 1
    assert "odd.gguf" in done.stderr and tensor in done.stderr


@pytest.mark.parametrize(
    ("shape", "key", "value"),
    [
        ("llama3-8b", "prism.hadamard.version", 1),
        ("llama3-8b", "adapter.type", "lora"),
        ("llama3-8b", "suri.novel", True),
        ("llama3-8b", "llama.novel", False),
        ("llama3-8b", "llama.final_logit_softcapping", 30.0),
        ("llama3-8b", "llama.attention.max_alibi_bias", 8.0),
        ("llama3-8b", "llama.rope.scaling.yarn_ext_factor", 0.0),
        ("llama3-8b", "llama.embedding_length_out", 96),
        ("llama3-8b", "llama.dense_2_feat_in", 256),
        ("llama3-8b", "tokenizer.ggml.pre", "zebra9"),
        ("llama3-8b", "general.sampling.top_p", 1.5),
        ("llama3-8b", "general.sampling.temp", float("nan")),
        ("llama3-8b", "general.sampling.penalty_repeat", 0.0),
        ("llama3-8b", "general.sampling.sequence", "top_k;zebra"),
        ("llama3-8b", "general.sampling.novel", 0.5),
        ("qwen3-30b-a3b", "qwen3moe.expert_gating_func", 2),
        ("nomic-embed", "nomic-bert.attention.causal", True),
        ("nomic-embed", "nomic-bert.attention.sliding_window", 8),
        ("nomic-embed", "suri.embedding.default_prompt_name", "query"),
    ],
)
def test_a_key_that_cannot_be_followed_is_refused(embed_with, shape, key, value):
    done = embed_with(shape, {key: value})
    assert done.returncode == 1
    assert "odd.gguf" in done.stderr and key in done.stderr


# As llama.cpp's and Ollama's converters, and the tools that quantize, write them.
HARMLESS = {
    "llama3-8b": {
        "llama.vocab_size": 1531,
        "llama.attention.head_dim": 128,
        "llama.attention.layer_norm_epsilon": 1e-5,
        "llama.attention.clamp_kqv": 0.0,
        "llama.expert_count": 0,
        "llama.embedding_length_out": 256,
        "quantize.imatrix.chunks_count": 125,
        "mradermacher.quantize_version": "2",
    },
    "granite4-micro": {
        "granite.expert_used_count": 0,
        "granite.expert_shared_feed_forward_length": 512,
        "granite.ssm.conv_kernel": 4,
        "granite.ssm.state_size": 256,
    },
    "qwen3-30b-a3b": {"qwen3moe.expert_gating_func": 1, "qwen3moe.norm_top_k_prob": True},
    "nomic-embed": {"nomic-bert.normalize_embeddings": True},
}


@pytest.mark.parametrize("shape", HARMLESS)
def test_keys_that_change_nothing_load_quietly(embed_with, shape):
    plain, done = embed_with(shape), embed_with(shape, HARMLESS[shape])
    assert done.returncode == 0, done.stderr
    assert done.stdout == plain.stdout
    assert "warning" not in done.stderr


def test_any_architecture_follows_an_attention_scale(serve, model, tmp_path):
    path = model("qwen3-4b", "F32")
    usual, other = (
        serve(extended(path, tmp_path / f"{scale}.gguf", {"qwen3.attention.scale": scale}))
        for scale in (128**-0.5, 0.3)
    )
    expected = serve(path).logprobs(tokens(20), 5)
    assert usual.logprobs(tokens(20), 5) == pytest.approx(expected, abs=1e-3)
    assert other.logprobs(tokens(20), 5) != pytest.approx(expected, abs=0.05)


def test_a_bidirectional_decoder_needs_no_output_matrix(embed_with):
    causal, both_ways = (
        embed_with("llama3-8b"),
        embed_with("llama3-8b", {"llama.attention.causal": False}),
    )
    assert both_ways.returncode == 0, both_ways.stderr
    assert both_ways.stdout != causal.stdout


def test_the_sampling_keys_mean_what_they_do_to_llama_cpp(serve, oracle, model, tmp_path):
    stated = {
        "sequence": "temperature;top-k;nucleus;penalties",
        "temp": 0.25,
        "top_k": 7,
        "top_p": 0.5,
        "min_p": 0.125,
        "penalty_last_n": 9,
        "penalty_repeat": 1.5,
        "xtc_probability": 0.75,
        "xtc_threshold": 0.375,
        "mirostat": 2,
        "mirostat_tau": 3.0,
        "mirostat_eta": 0.0625,
    }
    keys = {f"general.sampling.{name}": value for name, value in stated.items()}
    path = extended(model(), tmp_path / "stated.gguf", keys)
    ours, theirs = (
        server.get("/props").json()["default_generation_settings"]["params"]
        for server in (serve(path), oracle(path, "--no-warmup"))
    )
    names = {"sequence": "samplers", "temp": "temperature"}
    names |= {"penalty_last_n": "repeat_last_n", "penalty_repeat": "repeat_penalty"}
    for name in (names.get(name, name) for name in stated):
        assert ours[name] == theirs[name], name
