"""What the hub's tests share. A test file names the fixtures that it takes from here."""

import json
import random
import subprocess

import pytest
from mock_hub import MockHub

from harness import outcome
from wine import local_path

REPO = "acme/tiny"
GGUF = "tiny-Q4_K_M.gguf"
DATA = random.Random(0).randbytes(2_000_000)
CHECKPOINT = {
    "config.json": b'{"model_type": "llama"}',
    "tokenizer.json": b"{}",
    "chat_template.jinja": b"",
    "1_Pooling/config.json": b"{ }",
    "model.safetensors": DATA,
}
MODULES = [
    {"path": path, "type": f"sentence_transformers.models.{kind}"}
    for path, kind in [("", "Transformer"), ("1_Pooling", "Pooling"), ("head", "Dense")]
]
EMBEDDER = CHECKPOINT | {
    "config.json": b'{"model_type": "llama", "architectures": ["LlamaModel"]}',
    "chat_template.jinja": b"{{ messages }}",
    "generation_config.json": b'{"top_k": 1}',
    "modules.json": json.dumps(MODULES).encode(),
    "config_sentence_transformers.json": b'{"prompts": {}}',
    "sentence_bert_config.json": b'{"max_seq_length": 9}',
    "sentence_roberta_config.json": b'{"max_seq_length": 8}',
    "head/config.json": b'{"bias": false}',
    "head/model.safetensors": b"head",
}


@pytest.fixture
def hub():
    mock = MockHub()
    mock.files = {GGUF: DATA}
    yield mock
    mock.close()


@pytest.fixture
def cache(tmp_path):
    return tmp_path / ".cache/huggingface/hub"


@pytest.fixture
def resolve(build_dir, hub, tmp_path):
    """resolve(source, **environment) -> the finished probe, run in an empty home folder."""

    def run(source=REPO, *more, mode="model", error=None, **environment):
        environment = {"HOME": tmp_path, "HF_ENDPOINT": hub.url} | environment
        done = subprocess.run(
            [build_dir / "resolve_probe", mode, source, *more],
            env={name: str(value) for name, value in environment.items()},
            cwd=tmp_path,
            capture_output=True,
            encoding="utf-8",
            timeout=60,
        )
        assert done.returncode == (1 if error else 0), outcome(done)
        assert (error or "") in done.stderr, outcome(done)
        done.lines = done.stdout.splitlines()
        done.converted = any(line.startswith("convert") for line in done.lines)
        done.path = None if error else tmp_path / local_path(done.lines[-1])
        return done

    return run


def named(*names):
    return {name: name.encode() for name in names}


def write(folder, files):
    for name, data in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(data)


def downloaded(hub):
    return [name for name, _ in hub.downloads]
