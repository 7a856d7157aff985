#!/usr/bin/env python3
"""Write a GGUF file with the shape of a well-known model and seeded random weights.

Speed depends on shapes and types, not on what the weights mean, so these files stand in for
models that cannot be downloaded. They also load in llama.cpp, which makes it an oracle for them.

    synth_gguf.py llama3-8b Q4_K_M big.gguf
    synth_gguf.py gemma3-4b F32 small.gguf --tiny
    synth_gguf.py causallm-14b Q5_1 wide.gguf --set layers=2

Needs the `gguf` and `numpy` packages.
"""

import argparse
import itertools
import math
import string
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Any, cast

import gguf
import numpy as np
from gguf import GGMLQuantizationType as Type


@dataclass(frozen=True)
class Shape:
    arch: str
    layers: int
    width: int
    heads: int
    kv_heads: int
    head_size: int
    ffn: int
    vocab: int
    context: int
    rope_base: float = 10000.0
    tied: bool = False
    experts: int = 0
    experts_used: int = 0
    window: int = 0
    keys: dict[str, Any] = field(default_factory=dict)

    @property
    def encoder(self) -> bool:
        return "bert" in self.arch

    @property
    def classic(self) -> bool:
        """Learned positions, a bias on every projection, and a feed-forward with no gate."""
        return self.arch in ("bert", "gpt2")


GRANITE = {
    "attention.scale": 0.015625,
    "embedding_scale": 12.0,
    "residual_scale": 0.22,
    "logit_scale": 10.0,
    "rope.scaling.finetuned": True,
    "expert_count": 0,
}
GEMMA = {"rope.scaling.type": "linear", "rope.scaling.factor": 8.0}
SHAPES = {
    "llama3-8b": Shape("llama", 32, 4096, 32, 8, 128, 14336, 128256, 8192, 5e5),
    "llama3.2-1b": Shape("llama", 16, 2048, 32, 8, 64, 8192, 128256, 131072, 5e5, tied=True),
    "causallm-14b": Shape("llama", 40, 5120, 40, 40, 128, 13696, 152064, 8192),
    "qwen2.5-0.5b": Shape("qwen2", 24, 896, 14, 2, 64, 4864, 151936, 32768, 1e6, tied=True),
    "qwen2.5-3b": Shape("qwen2", 36, 2048, 16, 2, 128, 11008, 151936, 32768, 1e6, tied=True),
    "qwen3-4b": Shape("qwen3", 36, 2560, 32, 8, 128, 9728, 151936, 40960, 1e6, tied=True),
    "qwen3-30b-a3b": Shape(
        "qwen3moe", 48, 2048, 32, 4, 128, 768, 151936, 40960, 1e6, experts=128, experts_used=8
    ),
    "gemma3-4b": Shape(
        "gemma3",
        34,
        2560,
        8,
        4,
        256,
        10240,
        262144,
        131072,
        1e6,
        tied=True,
        window=1024,
        keys=GEMMA,
    ),
    "granite4-micro": Shape(
        "granite", 40, 2560, 40, 8, 64, 8192, 100352, 131072, 1e7, tied=True, keys=GRANITE
    ),
    "gpt2": Shape("gpt2", 12, 768, 12, 12, 64, 3072, 50257, 1024, tied=True),
    "nomic-embed": Shape(
        "nomic-bert", 12, 768, 12, 12, 64, 3072, 30522, 2048, 1000.0, keys={"pooling_type": 1}
    ),
    "arctic-embed-l": Shape(
        "bert", 24, 1024, 16, 16, 64, 4096, 250002, 8192, keys={"pooling_type": 2}
    ),
}

# Byte offsets of a block's float16 scale and, where it has one, its float16 offset.
SCALE_FIELDS = {
    "Q4_0": (0,),
    "Q4_1": (0, 2),
    "Q5_0": (0,),
    "Q5_1": (0, 2),
    "Q8_0": (0,),
    "Q2_K": (80, 82),
    "Q3_K": (108,),
    "Q4_K": (0, 2),
    "Q5_K": (0, 2),
    "Q6_K": (208,),
    "IQ4_NL": (0,),
    "IQ4_XS": (0,),
    "IQ2_XXS": (0,),
    "IQ2_XS": (0,),
    "IQ2_S": (0,),
    "IQ3_XXS": (0,),
    "IQ3_S": (0,),
    "IQ1_S": (0,),
}
# Formats whose levels are -1, 0 and 1: the offset of the float16 scale, and the levels' deviation.
LOW_BIT = {"TQ1_0": (52, 0.82), "TQ2_0": (64, 0.71), "Q1_0": (0, 1.0), "Q2_0": (0, 0.71)}
# Formats that fill their own range, and need a `.scale` tensor: their numbers' deviation.
SCALED = {"NVFP4": 660.0, "F8_E4M3": 100.0}
# A type's number in a file, and the values and bytes in a block. `gguf` lacks the newest.
TYPES = {t.name: (t.value, *gguf.GGML_QUANT_SIZES[t]) for t in Type}
TYPES |= {"Q2_0": (42, 64, 18), "F8_E4M3": (43, 1, 1)}
MIXES = {"Q4_K_M": "Q4_K", "Q5_K_M": "Q5_K"}
FOR_ODD_ROWS = {"Q4_K": "Q5_0", "Q5_K": "Q5_1", "Q6_K": "Q8_0"}  # rows not a multiple of 256
CHATML = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)


@dataclass(frozen=True)
class Tensor:
    name: str
    dims: tuple[int, ...]  # outermost first
    std: float
    mean: float = 0.0
    exact: bool = False  # stays F32


def shrink(s: Shape) -> Shape:
    """The same architecture in a few megabytes."""
    heads = 256 // s.head_size if s.encoder else max(4, 256 // s.head_size)
    return replace(
        s,
        layers=7 if s.window else 2,
        width=256,
        heads=heads,
        kv_heads=heads if s.kv_heads == s.heads else heads // 2,
        ffn=512,
        vocab=1531,
        experts=min(s.experts, 8),
        experts_used=min(s.experts_used, 2),
        window=min(s.window, 32),
    )


def tensors(s: Shape) -> Iterator[Tensor]:
    def linear(name: str, *dims: int, bias: bool = False, gain: float = 1.0) -> Iterator[Tensor]:
        yield Tensor(f"{name}.weight", dims, gain / dims[-1] ** 0.5, exact="gate_inp" in name)
        if bias:
            yield Tensor(f"{name}.bias", dims[:1], 0.3, exact=True)

    def norm(name: str, size: int = s.width) -> Iterator[Tensor]:
        yield Tensor(f"{name}.weight", (size,), 0.2, mean=1.0, exact=True)
        if s.encoder or s.arch == "gpt2":
            yield Tensor(f"{name}.bias", (size,), 0.1, exact=True)

    q, kv = s.heads * s.head_size, s.kv_heads * s.head_size
    # Scores with a deviation near 2 make attention selective, so its faults show in the logits.
    query_gain = 2 * s.head_size**-0.5 / s.keys.get("attention.scale", s.head_size**-0.5)
    yield from linear("token_embd", s.vocab, s.width, gain=s.width**0.5 if s.encoder else 2.0)
    if s.encoder:
        yield Tensor("token_types.weight", (2, s.width), 0.3, exact=True)
    if s.classic:
        std = 0.5 if s.encoder else 0.1
        yield Tensor("position_embd.weight", (s.context, s.width), std, exact=True)
    if s.encoder:
        yield from norm("token_embd_norm")
    for b in (f"blk.{i}." for i in range(s.layers)):
        if s.arch in ("nomic-bert", "gpt2"):
            yield from linear(b + "attn_qkv", 3 * q, s.width, bias=s.classic, gain=1.3)
        else:
            bias = s.classic or s.arch == "qwen2"
            yield from linear(b + "attn_q", q, s.width, bias=bias, gain=query_gain)
            yield from linear(b + "attn_k", kv, s.width, bias=bias)
            yield from linear(b + "attn_v", kv, s.width, bias=bias)
        yield from linear(b + "attn_output", s.width, q, bias=s.classic)
        if s.arch in ("qwen3", "qwen3moe", "gemma3"):
            yield from norm(b + "attn_q_norm", s.head_size)
            yield from norm(b + "attn_k_norm", s.head_size)
        norms = (
            ["attn_output_norm", "layer_output_norm"] if s.encoder else ["attn_norm", "ffn_norm"]
        )
        if s.arch == "gemma3":
            norms += ["post_attention_norm", "post_ffw_norm"]
        for name in norms:
            yield from norm(b + name)
        stack, suffix = ((s.experts,), "_exps") if s.experts else ((), "")
        if s.experts:
            yield from linear(b + "ffn_gate_inp", s.experts, s.width, gain=2.0)
        if not s.classic:
            yield from linear(b + "ffn_gate" + suffix, *stack, s.ffn, s.width)
        yield from linear(b + "ffn_up" + suffix, *stack, s.ffn, s.width, bias=s.classic)
        yield from linear(b + "ffn_down" + suffix, *stack, s.width, s.ffn, bias=s.classic)
    if not s.encoder:
        yield from norm("output_norm")
        if not s.tied:
            yield from linear("output", s.vocab, s.width, gain=2.0)


def storage(t: Tensor, s: Shape, wanted: str) -> str:
    """The type of one tensor. The _M mixes keep the output and some layers in Q6_K."""
    if t.exact:
        return "F32"
    if wanted in SCALED and t.name == "token_embd.weight":
        return "BF16"  # llama.cpp reads no scale for it
    name = MIXES.get(wanted, wanted)
    if wanted in MIXES:
        if t.name == ("token_embd.weight" if s.tied else "output.weight"):
            name = "Q6_K"
        elif "attn_v" in t.name or "ffn_down" in t.name:
            i, eighth = int(t.name.split(".")[1]), s.layers // 8
            if i < eighth or i >= 7 * s.layers // 8 or (i - eighth) % 3 == 2:
                name = "Q6_K"
    return FOR_ODD_ROWS.get(name, "IQ4_NL") if t.dims[-1] % TYPES[name][1] else name


def stored_tensors(s: Shape, wanted: str) -> Iterator[tuple[Tensor, str]]:
    """Each tensor with its type, and after it its scales if the type needs them."""
    for t in tensors(s):
        kind = storage(t, s, wanted)
        yield t, kind
        if kind in SCALED:
            scale, matrices = t.std / SCALED[kind], t.dims[:-2] or (1,)
            yield Tensor(t.name.replace(".weight", ".scale"), matrices, 0.2 * scale, scale), "F32"


def random_bytes(rng: np.random.Generator, count: int, size: int) -> np.ndarray:
    raw = rng.bit_generator.random_raw(count * size // 8 + 1).view(np.uint8)
    return raw[: count * size].reshape(count, size)


def put_halves(blocks: np.ndarray, offset: int, values: np.ndarray) -> None:
    blocks[:, offset : offset + 2] = values.astype(np.float16).reshape(-1, 1).view(np.uint8)


def random_blocks(
    rng: np.random.Generator, kind: Type, count: int, scales: np.ndarray
) -> np.ndarray:
    blocks = random_bytes(rng, count, gguf.GGML_QUANT_SIZES[kind][1])
    if kind == Type.Q8_0:
        blocks[blocks == 0x80] = 0x81  # no quantizer writes -128, and kernels may rely on that
    for offset, scale in zip(SCALE_FIELDS[kind.name], scales.T, strict=True):
        put_halves(blocks, offset, scale)
    return blocks


@cache
def unit_scales(kind: Type) -> np.ndarray:
    """Scale fields that give random blocks a mean near 0 and a deviation of 1."""

    def sample(scales: list[float]) -> np.ndarray:
        blocks = random_blocks(np.random.default_rng(0), kind, 4096, np.array([scales]))
        return gguf.dequantize(blocks, kind)

    scales = [1.0]
    if len(SCALE_FIELDS[kind.name]) == 2:
        scales.append(-sample([1, 0]).mean() / sample([0, 1]).mean())
    return np.asarray(np.array(scales) / sample(scales).std())


def low_bit_blocks(rng: np.random.Generator, kind: str, count: int, std: float) -> np.ndarray:
    blocks = random_bytes(rng, count, TYPES[kind][2])
    if kind in ("TQ2_0", "Q2_0"):
        blocks &= ~((blocks & 0x55) << 1)  # code 3 becomes code 1, so the mean is 0
    offset, deviation = LOW_BIT[kind]
    put_halves(blocks, offset, rng.uniform(0.7, 1.3, count) * std / deviation)
    return blocks


def scaled_blocks(rng: np.random.Generator, kind: str, count: int) -> np.ndarray:
    blocks = random_bytes(rng, count, TYPES[kind][2])
    if kind == "NVFP4":
        blocks[:, :4] = 0x6C + blocks[:, :4] % 18  # E4M3 scales from 96 to 416
        return blocks
    # Each random byte picks a sign, and one of 128 draws of a normal number's size.
    sizes = np.abs(np.random.default_rng(0).standard_normal(128)) * SCALED[kind]
    codes = np.rint(8 * (np.log2(sizes) + 7)).clip(0, 0x7E).astype(np.uint8)
    return np.asarray(np.concatenate([codes, codes | 0x80])[blocks])


def weights(rng: np.random.Generator, t: Tensor, kind: str) -> np.ndarray:
    count = math.prod(t.dims) // TYPES[kind][1]
    if kind in LOW_BIT:
        return low_bit_blocks(rng, kind, count, t.std)
    if kind in SCALED:
        return scaled_blocks(rng, kind, count)
    if kind in SCALE_FIELDS:
        scales = rng.uniform(0.7, 1.3, (count, 1)) * unit_scales(Type[kind]) * t.std
        return random_blocks(rng, Type[kind], count, scales)
    return gguf.quantize(rng.standard_normal(t.dims, np.float32) * t.std + t.mean, Type[kind])


def words() -> Iterator[str]:
    for length in itertools.count(2):
        yield from map("".join, itertools.product(string.ascii_lowercase, repeat=length))


def add_byte_bpe(w: gguf.GGUFWriter, size: int) -> None:
    """Ids 0-255 are the bytes, then letter runs, and the last three are control tokens."""
    printable = [*range(33, 127), *range(161, 173), *range(174, 256)]
    stand_ins = itertools.count(256)
    single = [chr(b if b in printable else next(stand_ins)) for b in range(256)]
    merged = list(itertools.islice(words(), size - 259))
    w.add_tokenizer_model("gpt2")
    w.add_tokenizer_pre("qwen2")
    w.add_token_list(single + merged + ["<|endoftext|>", "<|im_start|>", "<|im_end|>"])
    w.add_token_types([1] * (size - 3) + [3] * 3)
    w.add_token_merges([f"{m[:-1]} {m[-1]}" for m in merged])
    w.add_bos_token_id(size - 3)
    w.add_eos_token_id(size - 1)
    w.add_add_bos_token(False)
    w.add_chat_template(CHATML)


def add_wordpiece(w: gguf.GGUFWriter, size: int) -> None:
    chars = string.ascii_lowercase + string.digits + string.punctuation
    tokens = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *chars, *("▁" + c for c in chars)]
    tokens += ("▁" + word for word in itertools.islice(words(), size - len(tokens)))
    w.add_tokenizer_model("bert")
    w.add_token_list(tokens)
    w.add_token_types([3] * 5 + [1] * (size - 5))
    special = {"padding": 0, "unknown": 1, "bos": 2, "eos": 3, "seperator": 3, "mask": 4}
    for key, token in special.items():
        w.add_uint32(f"tokenizer.ggml.{key}_token_id", token)


def add_hyperparameters(w: gguf.GGUFWriter, s: Shape) -> None:
    keys = {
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
        w.add_token_type_count(2)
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
    add: dict[type, Callable[[str, Any], None]] = {
        int: w.add_uint32,
        float: w.add_float32,
        bool: w.add_bool,
        str: w.add_string,
        list: w.add_array,
    }
    for key, value in keys.items():
        add[type(value)](f"{s.arch}.{key}", value)


def write(path: str, s: Shape, wanted: str, seed: int = 0, vocab: str | None = None) -> None:
    w = gguf.GGUFWriter(path, s.arch)
    w.add_name("random weights")
    w.add_quantization_version(2)
    if vocab:
        fields = gguf.GGUFReader(vocab).fields
        s = replace(s, vocab=len(fields["tokenizer.ggml.tokens"].data))
        for key, f in fields.items():
            if key.startswith("tokenizer.") and key != "tokenizer.ggml.token_type_count":
                w.add_key_value(
                    key, f.contents(), f.types[0], f.types[1] if len(f.types) > 1 else None
                )
    else:
        (add_wordpiece if s.encoder else add_byte_bpe)(w, s.vocab)
    add_hyperparameters(w, s)
    plan = list(stored_tensors(s, wanted))
    for t, kind in plan:
        number, block_values, block_bytes = TYPES[kind]
        size = math.prod(t.dims) // block_values * block_bytes
        w.add_tensor_info(t.name, t.dims, np.dtype(np.float32), size, cast(Type, number))
    w.write_header_to_file()
    w.write_kv_data_to_file()
    w.write_ti_data_to_file()
    rng = np.random.default_rng(seed)
    for t, kind in plan:
        w.write_tensor_data(weights(rng, t, kind))
    w.close()


def main() -> None:
    p = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    p.add_argument("shape", choices=SHAPES)
    p.add_argument("type", choices=["F32", "F16", "BF16", *MIXES, *SCALE_FIELDS, *LOW_BIT, *SCALED])
    p.add_argument("out")
    p.add_argument("--tiny", action="store_true", help="same architecture, a few megabytes")
    p.add_argument("--set", action="append", default=[], metavar="FIELD=INT", help="e.g. layers=2")
    p.add_argument("--vocab", metavar="GGUF", help="take the tokenizer from this file")
    p.add_argument("--seed", type=int, default=0)
    args = p.parse_args()
    shape = shrink(SHAPES[args.shape]) if args.tiny else SHAPES[args.shape]
    changes: dict[str, Any] = {k: int(v) for k, v in (item.split("=") for item in args.set)}
    write(args.out, replace(shape, **changes), args.type, args.seed, args.vocab)


if __name__ == "__main__":
    main()
