"""Damaged model files are refused by name, and unusual ones work."""

import struct

import pytest

from harness import rewrite, tokens

DAMAGE = {
    "empty": lambda data: b"",
    "a web page": lambda data: b"<!doctype html><title>404</title>",
    "a Git LFS pointer": lambda data: b"version https://git-lfs.github.com/spec/v1\nsize 9\n",
    "cut in the header": lambda data: data[:3000],
    "cut in the weights": lambda data: data[:-5000],
    "a future version": lambda data: data[:4] + struct.pack("<I", 99) + data[8:],
    "an absurd tensor count": lambda data: data[:8] + struct.pack("<Q", 2**60) + data[16:],
}
WRONG_KEYS = {
    "no heads": {"llama.attention.head_count": lambda _: 0},
    "more layers than tensors": {"llama.block_count": lambda n: n + 1},
    "a billion layers": {"llama.block_count": lambda _: 10**9},
    "no width": {"llama.embedding_length": None},
    "token types cut short": {"tokenizer.ggml.token_type": lambda types: types[:10]},
}


def assert_refused(suri, path):
    done = suri("serve", path, "--port", 0, check=False)
    assert done.returncode == 1
    assert path.name in done.stderr


@pytest.mark.parametrize("damage", DAMAGE)
def test_damaged_file(suri, model, tmp_path, damage):
    (tmp_path / "bad.gguf").write_bytes(DAMAGE[damage](model().read_bytes()))
    assert_refused(suri, tmp_path / "bad.gguf")


@pytest.mark.parametrize("fault", WRONG_KEYS)
def test_inconsistent_file(suri, model, tmp_path, fault):
    assert_refused(suri, rewrite(model(), tmp_path / "bad.gguf", WRONG_KEYS[fault]))


def test_vocabulary_without_a_newline_or_a_pretokenizer_name(serve, model, tmp_path):
    keys = {
        "tokenizer.ggml.pre": None,
        "tokenizer.ggml.tokens": lambda old: [*old[:10], "[PAD10]", *old[11:]],
    }
    server = serve(rewrite(model(), tmp_path / "odd.gguf", keys))
    assert len(server.complete("one two", 4)["tokens"]) == 4
    ids = server.ask("/tokenize", content="one two")["tokens"]
    assert server.ask("/detokenize", tokens=ids)["content"] == "one two"
    assert server.post("/tokenize", {"content": "a\nb"}).status_code in (200, 400)
    assert server.get("/health").ok


def test_unusual_alignment_and_no_file_extension(serve, model, tmp_path):
    blob = rewrite(model(), tmp_path / "sha256-5f3a", alignment=256)
    assert serve(blob).logprobs(tokens(20), 5) == serve(model()).logprobs(tokens(20), 5)
