"""Every weight format decodes to exactly what the `gguf` package makes of the same bytes or, where
that lacks the format, what its definition does."""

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
    "NVFP4",
    "TQ1_0",
    "TQ2_0",
]


@pytest.fixture
def decode(build_dir):
    def run(number, blocks):
        command = [build_dir / "decode_probe", str(number)]
        done = subprocess.run(command, input=blocks.tobytes(), capture_output=True, check=True)
        return np.frombuffer(done.stdout, np.float32).reshape(len(blocks), -1)

    return run


@pytest.mark.parametrize("name", TYPES)
def test_random_bytes_decode_as_in_gguf(decode, name):
    kind = gguf.GGMLQuantizationType[name]
    values, size = gguf.GGML_QUANT_SIZES[kind]
    # Enough blocks to reach every entry of the largest codebook.
    blocks = np.random.default_rng(kind).integers(0, 256, (2**18 // values, size), np.uint8)
    if name == "NVFP4":
        # As a scale this byte is a negative NaN. `gguf` reads it as 480, beyond the format's range.
        blocks[:, :4][blocks[:, :4] == 0xFF] = 0x7F
    with np.errstate(all="ignore"):
        expected = gguf.dequantize(blocks, kind).reshape(len(blocks), values)
    got = decode(kind.value, blocks)
    finite = np.isfinite(expected).all(axis=1)
    assert finite.mean() > 0.9
    np.testing.assert_array_equal(got[finite], expected[finite])


@pytest.mark.parametrize(("number", "bits", "levels"), [(41, 1, [-1, 1]), (42, 2, [-1, 0, 1, 2])])
def test_q1_0_and_q2_0_are_a_half_and_then_codes_from_the_lowest_bit(decode, number, bits, levels):
    rng = np.random.default_rng(number)
    scales = rng.standard_normal((500, 1)).astype(np.float16)
    packed = rng.integers(0, 256, (500, 16), np.uint8)
    fields = np.unpackbits(packed, axis=1, bitorder="little").reshape(500, -1, bits)
    expected = scales.astype(np.float32) * np.array(levels)[fields @ 2 ** np.arange(bits)]
    got = decode(number, np.hstack([scales.view(np.uint8), packed]))
    np.testing.assert_array_equal(got, expected)


def test_every_f8_e4m3_number(decode):
    codes = np.arange(256)
    exponent, fraction = (codes >> 3) & 15, (codes & 7) / 8
    size = np.where(exponent == 0, fraction * 2.0**-6, (1 + fraction) * 2.0 ** (exponent - 7))
    expected = np.where(codes & 127 == 127, np.nan, np.where(codes < 128, size, -size))
    assert np.nanmax(expected) == 448
    np.testing.assert_array_equal(decode(43, codes.astype(np.uint8)).ravel(), expected)
