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
from dataclasses import replace
from functools import cache
from typing import Any, cast

import gguf
import numpy as np
from gguf import GGMLQuantizationType as Type

from synth_layout import Tensor, hyperparameters, tensors
from synth_shapes import SHAPES, Shape, shrink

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


def storage(t: Tensor, s: Shape, wanted: str) -> str:
    """The type of one tensor. The _M mixes keep the output and some layers in Q6_K."""
    if t.exact:
        return "F32"
    if wanted in SCALED and t.name == "token_embd.weight":
        return "BF16"  # llama.cpp reads no scale for it
    if wanted == "MXFP4":  # only for the experts, as gpt-oss is published
        return wanted if "_exps" in t.name else "Q8_0"
    name = MIXES.get(wanted, wanted)
    if wanted in MIXES:
        if t.name == ("token_embd.weight" if s.tied else "output.weight"):
            name = "Q6_K"
        elif "attn_v." in t.name or "ffn_down" in t.name:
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


def mxfp4_blocks(rng: np.random.Generator, count: int, std: float) -> np.ndarray:
    blocks = random_bytes(rng, count, TYPES["MXFP4"][2])
    levels_deviation = 2.9
    blocks[:, 0] = 127 + math.floor(math.log2(std / levels_deviation)) + blocks[:, 0] % 2
    return blocks


def weights(rng: np.random.Generator, t: Tensor, kind: str) -> np.ndarray:
    count = math.prod(t.dims) // TYPES[kind][1]
    if kind in LOW_BIT:
        return low_bit_blocks(rng, kind, count, t.std)
    if kind in SCALED:
        return scaled_blocks(rng, kind, count)
    if kind == "MXFP4":
        return mxfp4_blocks(rng, count, t.std)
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
    if s.encoder:
        w.add_token_type_count(2)
    add: dict[type, Callable[[str, Any], None]] = {
        int: w.add_uint32,
        float: w.add_float32,
        bool: w.add_bool,
        str: w.add_string,
        list: w.add_array,
        tuple: lambda key, values: w.add_key_value(
            key, list(values), gguf.GGUFValueType.ARRAY, gguf.GGUFValueType.UINT64
        ),
    }
    for key, value in hyperparameters(s).items():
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
    p.add_argument(
        "type", choices=["F32", "F16", "BF16", "MXFP4", *MIXES, *SCALE_FIELDS, *LOW_BIT, *SCALED]
    )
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
