"""The keys and tensors that the GGUF file of a shape has."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

from synth_shapes import Recurrent, Shape

HEAD_KEYS = ("attention.key_length", "attention.value_length", "rope.dimension_count")
TAPS = 4
LATENT, TURNED, QUERY_RANK = 512, 64, 768
STREAMS, STREAM_RANK, NGRAM_HEADS, NGRAM_SIZE, INDEX_HEADS, INDEX_SIZE = 4, 320, 16, 160, 4, 128


@dataclass(frozen=True)
class Tensor:
    name: str
    dims: tuple[int, ...]  # outermost first
    std: float
    mean: float = 0.0
    exact: bool = False  # stays F32


def linear(name: str, *dims: int, bias: bool = False, gain: float = 1.0) -> Iterator[Tensor]:
    yield Tensor(f"{name}.weight", dims, gain / dims[-1] ** 0.5, exact="ffn_gate_inp" in name)
    if bias:
        yield Tensor(f"{name}.bias", dims[:-1], 0.3, exact=True)


def norm(s: Shape, name: str, size: int = 0, gain: float = 1.0) -> Iterator[Tensor]:
    yield Tensor(f"{name}.weight", (size or s.width,), 0.2 * gain, mean=gain, exact=True)
    if s.encoder or s.arch == "gpt2":
        yield Tensor(f"{name}.bias", (size or s.width,), 0.1, exact=True)


def attention(s: Shape) -> Iterator[Tensor]:
    q, kv = s.heads * s.head_size, s.kv_heads * s.head_size
    # Scores with a deviation near 2 make attention selective, so its faults show in the logits.
    query_gain = 2 * s.head_size**-0.5 / s.keys.get("attention.scale", s.head_size**-0.5)
    if s.arch in ("nomic-bert", "gpt2"):
        yield from linear("attn_qkv", 3 * q, s.width, bias=s.classic, gain=1.3)
    else:
        bias = s.classic or s.arch in ("qwen2", "gpt-oss")
        with_gates = 2 * q if s.arch.startswith(("qwen35", "qwen4")) else q
        yield from linear("attn_q", with_gates, s.width, bias=bias, gain=query_gain)
        yield from linear("attn_k", kv, s.width, bias=bias)
        yield from linear("attn_v", kv, s.width, bias=bias)
    yield from linear("attn_output", s.width, q, bias=s.classic or s.arch == "gpt-oss")
    if s.arch.startswith(("qwen3", "qwen4", "gemma3")):
        yield from norm(s, "attn_q_norm", s.head_size)
        yield from norm(s, "attn_k_norm", s.head_size)
    if s.arch == "gpt-oss":
        yield Tensor("attn_sinks.weight", (s.heads,), 1.0, mean=2.0, exact=True)


def latent_attention(s: Shape) -> Iterator[Tensor]:
    yield from linear("attn_q_a", QUERY_RANK, s.width)
    yield from norm(s, "attn_q_a_norm", QUERY_RANK)
    yield from linear("attn_q_b", s.heads * s.head_size, QUERY_RANK, gain=2.0)
    yield from linear("attn_kv_a_mqa", LATENT + TURNED, s.width)
    yield from norm(s, "attn_kv_a_norm", LATENT)
    yield from linear("attn_k_b", s.heads, LATENT, s.head_size - TURNED, gain=0.6)
    yield from linear("attn_v_b", s.heads, s.head_size, LATENT)
    yield from linear("attn_output", s.width, s.heads * s.head_size)


def recurrent_block(s: Shape, r: Recurrent) -> Iterator[Tensor]:
    is_delta = s.arch.startswith("qwen")
    by_head = (r.heads,) if is_delta else (r.heads, 1)
    if is_delta:
        inputs = {
            "attn_qkv": r.convolved,
            "attn_gate": r.inner,
            "ssm_beta": r.heads,
            "ssm_alpha": r.heads,
        }
        for name, rows in inputs.items():
            yield from linear(name, rows, s.width)
        yield from norm(s, "ssm_norm", r.value_size)
    else:
        yield from linear("ssm_in", r.inner + r.convolved + r.heads, s.width)
        yield Tensor("ssm_conv1d.bias", (r.convolved,), 0.1, exact=True)
        yield Tensor("ssm_d", by_head, 0.3, mean=1.0, exact=True)
        yield Tensor("ssm_norm.weight", (r.key_heads, r.inner // r.key_heads), 0.2, 1.0, True)
    yield Tensor("ssm_conv1d.weight", (r.convolved, TAPS), 0.5, exact=True)
    # The state fades over a hundred tokens or so.
    yield Tensor("ssm_dt.bias", (r.heads,), 0.5, mean=-2.0, exact=True)
    yield Tensor("ssm_a", by_head, 0.008, mean=-0.05, exact=True)
    yield from linear("ssm_out", s.width, r.inner)


def gated_block(s: Shape, suffix: str, hidden: int, *stack: int) -> Iterator[Tensor]:
    bias = s.classic or s.arch == "gpt-oss"
    if not s.classic and s.arch != "nemotron_h_moe":
        yield from linear("ffn_gate" + suffix, *stack, hidden, s.width, bias=bias)
    yield from linear("ffn_up" + suffix, *stack, hidden, s.width, bias=bias)
    yield from linear("ffn_down" + suffix, *stack, s.width, hidden, bias=bias)


def feed_forward(s: Shape) -> Iterator[Tensor]:
    if not s.experts:
        yield from gated_block(s, "", s.ffn)
        return
    yield from linear("ffn_gate_inp", s.experts, s.width, bias=s.arch == "gpt-oss", gain=2.0)
    if s.arch == "gemma4":  # its converters join the two, and ik_llama.cpp reads nothing else
        yield from linear("ffn_gate_up_exps", s.experts, 2 * s.ffn, s.width)
        yield from linear("ffn_down_exps", s.experts, s.width, s.ffn)
    else:
        yield from gated_block(s, "_exps", s.ffn, s.experts)
    if s.shared_ffn:
        yield from gated_block(s, "" if s.arch == "gemma4" else "_shexp", s.shared_ffn)
    if s.arch in ("qwen35moe", "qwen4exp"):
        yield from linear("ffn_gate_inp_shexp", s.width)
    if "expert_gating_func" in s.keys:
        yield Tensor("exp_probs_b.bias", (s.experts,), 0.02, exact=True)


def gemma4_heads(s: Shape, layer: int) -> tuple[int, int]:
    """How many KV heads a layer has, and their size. Every sixth layer is global."""
    if layer % 6 == 5:
        return s.global_kv_heads or s.kv_heads, 2 * s.head_size
    return s.kv_heads, s.head_size


def gemma4_layer(s: Shape, layer: int) -> Iterator[Tensor]:
    kv_heads, size = gemma4_heads(s, layer)
    yield from linear("attn_q", s.heads * size, s.width)
    yield from norm(s, "attn_q_norm", size, gain=2 / size**0.5)  # scores have no other scale
    yield from linear("attn_k", kv_heads * size, s.width)
    yield from norm(s, "attn_k_norm", size)
    if size == s.head_size or not s.global_kv_heads:
        yield from linear("attn_v", kv_heads * size, s.width)
    yield from linear("attn_output", s.width, s.heads * size)
    yield from feed_forward(s)
    norms = ["attn_norm", "post_attention_norm", "ffn_norm", "post_ffw_norm"]
    if s.experts:
        norms += ["post_ffw_norm_1", "pre_ffw_norm_2", "post_ffw_norm_2"]
        yield Tensor("ffn_gate_inp.scale", (s.width,), 2.0, mean=s.width**0.5, exact=True)
    if s.layer_width:
        norms += ["post_norm"]
        yield from linear("inp_gate", s.layer_width, s.width)
        yield from linear("proj", s.width, s.layer_width)
    for name in norms:
        yield from norm(s, name)
    yield Tensor("layer_output_scale.weight", (1,), 0.03, mean=0.9, exact=True)


def stream_mixer(s: Shape, name: str) -> Iterator[Tensor]:
    yield from norm(s, f"{name}_norm", STREAMS * s.width, gain=2.0)
    yield from linear(f"{name}_down", STREAM_RANK, STREAMS * s.width, gain=2.0)
    yield from linear(f"{name}_up", STREAMS * s.width, STREAM_RANK, gain=2.0)


def flash_next_layer(s: Shape, r: Recurrent, layer: int) -> Iterator[Tensor]:
    wide = STREAMS * s.width
    for name in ("hc_attn", "hc_ffn"):
        yield from stream_mixer(s, name)
        yield from linear(f"{name}_inject", STREAMS, wide, gain=2.0)
    if layer == 1:
        yield from linear("ple_key", wide, NGRAM_HEADS * NGRAM_SIZE)
        yield from linear("ple_value", s.width, NGRAM_HEADS * NGRAM_SIZE)
        for name in ("key", "query", "conv"):
            yield from norm(s, f"ple_norm_{name}", wide)
        yield Tensor("ple_conv1d.weight", (wide, TAPS), 0.3, exact=True)
    if layer % 4 != 3 and layer < s.layers:
        yield from recurrent_block(s, r)
    else:
        yield from attention(s)
        for name, heads in (("q", INDEX_HEADS), ("k", 1)):
            yield from linear(f"indexer.{name}_proj", heads * INDEX_SIZE, s.width)
            yield from norm(s, f"indexer.{name}_norm", INDEX_SIZE)
    if layer == s.layers:
        yield from linear("nextn.eh_proj", s.width, 2 * s.width)
        yield from norm(s, "nextn.enorm")
        yield from norm(s, "nextn.hnorm", wide)
        yield from stream_mixer(s, "nextn.hc_head")
    yield from feed_forward(s)


def nemotron_block(layer: int) -> str:
    return "attention" if layer % 9 == 2 else "experts" if layer % 2 else "mamba"


def layer_tensors(s: Shape, layer: int) -> Iterator[Tensor]:
    if s.arch == "gemma4":
        yield from gemma4_layer(s, layer)
        return
    if s.recurrent and s.arch == "qwen4exp":
        yield from flash_next_layer(s, s.recurrent, layer)
        return
    if s.recurrent and s.arch == "nemotron_h_moe":
        yield from norm(s, "attn_norm")
        blocks = {
            "attention": attention(s),
            "experts": feed_forward(s),
            "mamba": recurrent_block(s, s.recurrent),
        }
        yield from blocks[nemotron_block(layer)]
        return
    if s.recurrent and layer % 4 != 3 and layer < s.layers:
        yield from recurrent_block(s, s.recurrent)
    else:
        yield from latent_attention(s) if s.arch == "deepseek2" else attention(s)
    norms = ["attn_output_norm", "layer_output_norm"] if s.encoder else ["attn_norm", "ffn_norm"]
    if s.arch == "gemma3":
        norms += ["post_attention_norm", "post_ffw_norm"]
    if s.recurrent or s.arch == "gpt-oss":
        norms[1] = "post_attention_norm"
    if layer == s.layers:
        norms += ["nextn.enorm", "nextn.hnorm", "nextn.shared_head_norm"]
        yield from linear("nextn.eh_proj", s.width, 2 * s.width)
    for name in norms:
        yield from norm(s, name)
    yield from feed_forward(s)


def tensors(s: Shape) -> Iterator[Tensor]:
    yield from linear("token_embd", s.vocab, s.width, gain=s.width**0.5 if s.encoder else 2.0)
    if s.encoder:
        yield Tensor("token_types.weight", (2, s.width), 0.3, exact=True)
    if s.classic:
        std = 0.5 if s.encoder else 0.1
        yield Tensor("position_embd.weight", (s.context, s.width), std, exact=True)
    if s.encoder:
        yield from norm(s, "token_embd_norm")
    if s.arch == "gemma4":
        yield Tensor("rope_freqs.weight", (s.head_size,), 0.1, mean=1.0, exact=True)
    if s.layer_width:
        own = s.layers * s.layer_width
        yield Tensor("per_layer_token_embd.weight", (s.vocab, own), s.layer_width**-0.5)
        yield from linear("per_layer_model_proj", own, s.width)
        yield from norm(s, "per_layer_proj_norm", s.layer_width)
    if s.ngram_rows:
        yield Tensor("per_layer_token_embd.weight", (NGRAM_HEADS * s.ngram_rows, NGRAM_SIZE), 1.0)
    for layer in range(s.layers + s.predicts):
        yield from (replace(t, name=f"blk.{layer}.{t.name}") for t in layer_tensors(s, layer))
    if not s.encoder:
        yield from stream_mixer(s, "output_hc") if s.arch == "qwen4exp" else norm(s, "output_norm")
        if not s.tied:
            yield from linear("output", s.vocab, s.width, gain=2.0)


def hyperparameters(s: Shape) -> dict[str, Any]:
    keys: dict[str, Any] = {
        "block_count": s.layers,
        "context_length": s.context,
        "embedding_length": s.width,
        "feed_forward_length": s.ffn,
        "attention.head_count": s.heads,
        **s.keys,
    }
    if not s.classic:
        keys["rope.freq_base"] = s.rope_base
    if s.encoder:
        keys |= {"attention.layer_norm_epsilon": 1e-12, "attention.causal": False}
    elif s.arch == "gpt2":
        keys["attention.layer_norm_epsilon"] = 1e-5
    else:
        per_layer = s.arch == "granite"  # its published files store this one as an array
        keys |= {
            "attention.head_count_kv": [s.kv_heads] * s.layers if per_layer else s.kv_heads,
            "attention.layer_norm_rms_epsilon": 1e-5,
        }
    if s.heads * s.head_size != s.width:
        keys |= {"attention.key_length": s.head_size, "attention.value_length": s.head_size}
    if s.window:
        keys["attention.sliding_window"] = s.window
    if s.experts:
        keys |= {
            "expert_count": s.experts,
            "expert_used_count": s.experts_used,
            "expert_feed_forward_length": s.ffn,
        }
    if s.recurrent:
        keys |= recurrent_keys(s, s.recurrent)
    if s.shared_ffn and s.arch != "gemma4":
        keys["expert_shared_feed_forward_length"] = s.shared_ffn
    if s.predicts:
        keys |= {"block_count": s.layers + 1, "nextn_predict_layers": 1}
    if s.arch == "gemma4":
        keys |= gemma4_keys(s)
    if s.arch == "deepseek2":
        keys |= latent_keys(s)
    if s.arch == "qwen4exp":
        keys |= flash_next_keys(s)
    return keys


def recurrent_keys(s: Shape, r: Recurrent) -> dict[str, Any]:
    keys: dict[str, Any] = {
        "ssm.conv_kernel": TAPS,
        "ssm.state_size": r.key_size,
        "ssm.group_count": r.key_heads,
        "ssm.time_step_rank": r.heads,
        "ssm.inner_size": r.inner,
    }
    if s.arch != "nemotron_h_moe":
        return keys
    blocks = [nemotron_block(i) for i in range(s.layers)]
    return keys | {
        "attention.head_count_kv": [s.kv_heads * (b == "attention") for b in blocks],
        "feed_forward_length": [s.ffn * (b == "experts") for b in blocks],
    }


def gemma4_keys(s: Shape) -> dict[str, Any]:
    sizes = [gemma4_heads(s, i) for i in range(s.layers)]
    return {
        "feed_forward_length": s.shared_ffn or s.ffn,
        "attention.head_count_kv": [heads for heads, _ in sizes],
        "attention.sliding_window_pattern": [size == s.head_size for _, size in sizes],
        "attention.shared_kv_layers": s.sharing_layers,
        "embedding_length_per_layer_input": s.layer_width,
        **dict.fromkeys(HEAD_KEYS, 2 * s.head_size),
        **dict.fromkeys((f"{key}_swa" for key in HEAD_KEYS), s.head_size),
    }


def flash_next_keys(s: Shape) -> dict[str, Any]:
    return {
        "hyper_connection.count": STREAMS,
        "hyper_connection.low_rank": STREAM_RANK,
        "attention.indexer.head_count": INDEX_HEADS,
        "attention.indexer.key_length": INDEX_SIZE,
        "attention.indexer.top_k": s.budget,
        "attention.compress_ratios": [4 * (i % 4 == 3) for i in range(s.layers)] + [4] * s.predicts,
        "embedding_length_per_layer_input": NGRAM_SIZE,
        "ple.layers": [1],
        "ple.ngram_size": 3,
        "ple.heads_per_ngram": NGRAM_HEADS // 2,
        "ple.conv_kernel": TAPS,
        "ple.eos_token_id": s.vocab - 1,
        "ple.layer_multipliers": (31415926535897, 27182818284591, 14142135623731),
        "ple.head_offsets": tuple(head * s.ngram_rows for head in range(NGRAM_HEADS)),
        "ple.head_vocab_sizes": tuple(s.ngram_rows - head for head in range(NGRAM_HEADS)),
    }


def latent_keys(s: Shape) -> dict[str, Any]:
    return {
        "attention.kv_lora_rank": LATENT,
        "attention.q_lora_rank": QUERY_RANK,
        "attention.key_length": LATENT + TURNED,
        "attention.value_length": LATENT,
        "attention.key_length_mla": s.head_size,
        "attention.value_length_mla": s.head_size,
        "rope.dimension_count": TURNED,
    }
