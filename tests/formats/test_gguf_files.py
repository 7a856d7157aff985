"""We read what the gguf package and llama.cpp write, and the package reads what we write."""

import struct
import subprocess

import gguf
import numpy as np
import pytest
from gguf import GGMLQuantizationType as Type
from gguf import GGUFValueType as Value

VALUES = {
    Value.UINT8: 255,
    Value.INT8: -128,
    Value.UINT16: 65535,
    Value.INT16: -32768,
    Value.UINT32: 2**32 - 1,
    Value.INT32: -(2**31),
    Value.UINT64: 2**64 - 1,
    Value.INT64: -(2**63),
    Value.FLOAT32: 0.25,
    Value.FLOAT64: 1e-300,
    Value.BOOL: True,
    Value.STRING: "naïve",
}
RANDOM = np.random.default_rng(0)
TENSORS = {
    "vector": (RANDOM.random(3, np.float32), Type.F32),
    "halves": (RANDOM.random((2, 3, 5, 7)).astype(np.float16), Type.F16),
    "blocks": (RANDOM.integers(0, 256, (3, 34), np.uint8), Type.Q8_0),
    "large blocks": (RANDOM.integers(0, 256, (2, 3, 210), np.uint8), Type.Q6_K),
    "last": (RANDOM.random((2, 1), np.float32), Type.F32),
}


def write(path, tensors=TENSORS, alignment=None, more=lambda writer: None, **options):
    writer = gguf.GGUFWriter(path, "test", **options)
    if alignment:
        writer.data_alignment = alignment
        writer.add_uint32("general.alignment", alignment)
    for kind, value in VALUES.items():
        writer.add_key_value(f"one.{kind.name}", value, kind)
        writer.add_key_value(f"many.{kind.name}", [value] * 2, Value.ARRAY, kind)
    more(writer)
    for name, (data, kind) in tensors.items():
        writer.add_tensor(name, data, raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


@pytest.fixture
def probe(build_dir, tmp_path):
    def run(path):
        command = [build_dir / "gguf_probe", path, tmp_path / "copy"]
        return subprocess.run(command, capture_output=True, text=True, timeout=30)

    return run


@pytest.fixture
def assert_read(probe, tmp_path):
    def check(path, tensors=TENSORS):
        done = probe(path)
        assert done.returncode == 0, done.stderr
        copy = gguf.GGUFReader(tmp_path / "copy")
        for kind, value in VALUES.items():
            assert f"one.{kind.name}={str(value).lower()}\n" in done.stdout
            one, many = copy.fields[f"one.{kind.name}"], copy.fields[f"many.{kind.name}"]
            assert (one.types, one.contents()) == ([kind], value)
            assert (many.types, many.contents()) == ([Value.ARRAY, kind], [value] * 2)
        assert [tensor.name for tensor in copy.tensors] == list(tensors)
        for tensor in copy.tensors:
            data, kind = tensors[tensor.name]
            assert tensor.tensor_type == kind and np.array_equal(tensor.data, data)

    return check


@pytest.fixture
def refusal(probe):
    def message(path):
        done = probe(path)
        assert done.returncode == 1 and path.name in done.stderr
        return done.stderr

    return message


@pytest.mark.parametrize("alignment", [None, 1, 8, 24, 4096])
def test_any_alignment(assert_read, tmp_path, alignment):
    assert_read(write(tmp_path / "sha256-no extension", alignment=alignment))


def test_version_2(assert_read, tmp_path):
    path = write(tmp_path / "old.gguf")
    path.write_bytes(b"GGUF" + struct.pack("<I", 2) + path.read_bytes()[8:])
    assert_read(path)


def test_no_tensors(assert_read, tmp_path):
    assert_read(write(tmp_path / "vocabulary.gguf", {}), {})


@pytest.mark.parametrize("small_first_shard", [False, True])
def test_any_part_of_a_split_model(assert_read, tmp_path, small_first_shard):
    write(tmp_path / "m.gguf", split_max_tensors=2, small_first_shard=small_first_shard)
    parts = sorted(tmp_path.glob("m-*"))
    assert len(parts) == 3 + small_first_shard
    for part in parts:
        assert_read(part)


def test_split_and_merged_by_llama_cpp(probe, llama_cpp, tmp_path):
    def copied(path):
        assert probe(path).returncode == 0
        return (tmp_path / "copy").read_bytes()

    whole, tool = write(tmp_path / "whole.gguf"), llama_cpp("llama-gguf-split")
    first = tmp_path / "m-00001-of-00003.gguf"
    subprocess.run([tool, "--split-max-tensors", "2", whole, tmp_path / "m"], check=True)
    subprocess.run([tool, "--merge", first, tmp_path / "merged.gguf"], check=True)
    assert copied(first) == copied(tmp_path / "merged.gguf") == copied(whole)


def test_parts_that_are_missing_swapped_or_renamed(refusal, probe, tmp_path):
    write(tmp_path / "m.gguf", split_max_tensors=2)
    first, second, third = sorted(tmp_path.glob("m-*"))
    second.unlink()
    assert f"part 2 of 3 is missing: {second}" in refusal(first)
    third.rename(second)
    assert f"{second}: its header says that it is part 3 of 3" in probe(first).stderr
    assert "-00001-of-00003.gguf" in refusal(first.rename(tmp_path / "renamed.gguf"))


def test_what_is_valid_but_not_supported(refusal, tmp_path):
    path = tmp_path / "m.gguf"
    assert "big-endian" in refusal(write(path, {}, endianess=gguf.GGUFEndian.BIG))
    assert "Q8_K" in refusal(write(path, {"t": (np.zeros((1, 292), np.uint8), Type.Q8_K)}))
    for number in (44, 142, 143):
        unknown = write(path, {"t": (np.zeros((1, 256), np.float32), number)})
        assert f"tensor t has type {number}, which is not supported" in refusal(unknown)
    nested = write(path, more=lambda writer: writer.add_array("nested", [[1], [2]]))
    assert "key nested: arrays of arrays" in refusal(nested)
