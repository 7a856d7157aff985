"""Every weight format decodes to exactly what the `gguf` package makes of the same bytes."""

import subprocess

import gguf
import numpy as np
import pytest

TYPES = [
    "F32",
    "F16",
    "BF16",
    "Q4_0",
    "Q4_1",
    "Q5_0",
    "Q5_1",
    "Q8_0",
    "Q2_K",
    "Q3_K",
    "Q4_K",
    "Q5_K",
    "Q6_K",
    "IQ4_NL",
    "IQ4_XS",
    "IQ1_S",
    "IQ1_M",
    "IQ2_XXS",
    "IQ2_XS",
    "IQ2_S",
    "IQ3_XXS",
    "IQ3_S",
    "MXFP4",
]


@pytest.mark.parametrize("name", TYPES)
def test_random_bytes_decode_as_in_gguf(build_dir, name):
    kind = gguf.GGMLQuantizationType[name]
    values, size = gguf.GGML_QUANT_SIZES[kind]
    # Enough blocks to reach every entry of the largest codebook.
    blocks = np.random.default_rng(kind).integers(0, 256, (2**18 // values, size), np.uint8)
    with np.errstate(all="ignore"):
        expected = gguf.dequantize(blocks, kind).reshape(len(blocks), values)
    command = [build_dir / "decode_probe", str(kind.value)]
    raw = subprocess.run(command, input=blocks.tobytes(), capture_output=True, check=True).stdout
    got = np.frombuffer(raw, np.float32).reshape(expected.shape)
    finite = np.isfinite(expected).all(axis=1)
    assert finite.mean() > 0.9
    np.testing.assert_array_equal(got[finite], expected[finite])
