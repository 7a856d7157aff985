"""Fixtures: the built programs, outside oracles, random-weight models and servers on loopback."""

import atexit
import gc
import os
import subprocess
from contextlib import ExitStack
from dataclasses import replace
from functools import cache
from pathlib import Path

import gguf
import numpy as np
import pytest

import harness
import synth_gguf
import wine
from browser import Browser
from seeing import Seeing

ROOT = Path(__file__).parents[1]
MODEL_FILES = ["*.json", "*.safetensors", "*.txt", "*.model", "*.jinja"]

collect_ignore = [] if wine.IS_IN_USE else ["windows"]

# The reader slices its file several times for each string, and a memmap is slow to slice.
gguf.GGUFReader.data = property(
    lambda reader: reader.plain_data,
    lambda reader, mapped: setattr(reader, "plain_data", np.asarray(mapped)),
)


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """The imports make a million objects that stay, so the garbage collector is kept from them."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.enable()
        atexit.register(gc.unfreeze)  # Some extension modules report what is left at the end.


@pytest.fixture(scope="session", autouse=True)
def own_cache(tmp_path_factory):
    """Keeps suri out of the user's cache. A run's tests share one, to convert or compare once."""
    folder = tmp_path_factory.getbasetemp()
    if "PYTEST_XDIST_WORKER" in os.environ:
        folder = folder.parent
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SURI_CACHE", str(folder / "suri-cache"))
        yield


@pytest.fixture(scope="session")
def build_dir(tmp_path_factory):
    if not wine.IS_IN_USE:
        yield wine.BUILD
        return
    with wine.launchers(tmp_path_factory.mktemp("launchers")) as folder:
        yield folder


@pytest.fixture
def browser(tmp_path, monkeypatch):
    """Programs that the test starts take this for the user's browser."""
    stand_in = Browser(tmp_path / "browser")
    monkeypatch.setenv("PATH", stand_in.path_variable)
    return stand_in


@pytest.fixture
def cuda_emulator(build_dir, monkeypatch):
    """Programs that the test starts take the emulator for NVIDIA's driver."""
    if not (build_dir / "cuda_emulator/libcuda.so.1").exists():
        pytest.skip("suri was built without CUDA")
    monkeypatch.setenv("LD_LIBRARY_PATH", str(build_dir / "cuda_emulator"))


@pytest.fixture(scope="session")
def suri(build_dir):
    """suri(*args, input=None, check=True, env=None) -> the finished process, with text output.

    `env` adds to the environment; a value of None removes a variable."""

    def run(*args, input=None, check=True, env=None):
        merged = os.environ | (env or {})
        done = subprocess.run(
            [build_dir / "suri", *map(str, args)],
            input=input.encode() if isinstance(input, str) else input or b"",
            env={name: str(value) for name, value in merged.items() if value is not None},
            capture_output=True,
            timeout=600,
        )
        # Decoded here because text mode would also turn a carriage return into a newline.
        done.stdout, done.stderr = done.stdout.decode(), done.stderr.decode(errors="replace")
        assert done.returncode in ((0,) if check else (0, 1, 2)), harness.outcome(done)
        return done

    return run


@pytest.fixture(scope="session")
def hub_snapshot():
    """hub_snapshot(repo, patterns=None) -> a local folder of that repository's files."""
    import huggingface_hub

    def fetch(repo, patterns=None):
        try:
            folder = huggingface_hub.snapshot_download(
                repo, allow_patterns=patterns or MODEL_FILES, ignore_patterns=["*/*"]
            )
        except OSError as error:
            pytest.skip(f"the hub does not serve {repo}: {type(error).__name__}")
        return Path(folder)

    return fetch


@pytest.fixture(scope="session")
def llama_cpp():
    """llama_cpp(tool) -> the path of one of llama.cpp's programs, such as "llama-server"."""
    folder = Path(os.environ.get("LLAMA_CPP_DIR", ROOT / ".venv/llama.cpp/bin"))

    def find(tool):
        if not (folder / tool).exists():
            pytest.skip(f"llama.cpp's {tool} is not in {folder}; set LLAMA_CPP_DIR")
        return folder / tool

    return find


@pytest.fixture(scope="session")
def model(tmp_path_factory):
    """model(shape, type, **fields) -> the path of a tiny model with that architecture."""

    @cache
    def make(shape="llama3-8b", kind="Q4_K_M", vocab_file=None, **fields):
        path = tmp_path_factory.mktemp("model") / f"{shape}-{kind}.gguf"
        tiny = replace(synth_gguf.shrink(synth_gguf.SHAPES[shape]), **fields)
        synth_gguf.write(str(path), tiny, kind, harness.SEED, vocab_file)
        return path

    return make


@pytest.fixture(scope="session")
def seeing(suri, tmp_path_factory):
    return Seeing(suri, tmp_path_factory.mktemp("seeing"))


@pytest.fixture
def serve(build_dir):
    """serve(model, *flags) -> suri's server, which must exit cleanly after the test."""
    with ExitStack() as stack:

        def start(*args):
            server = stack.enter_context(harness.Server([build_dir / "suri", "serve"], *args))
            stack.callback(server.stop)
            return server

        yield start


@pytest.fixture
def oracle(llama_cpp):
    """oracle(model, *flags) -> llama.cpp's server, the source of expected numbers."""
    command = [llama_cpp("llama-server"), "--device", "none"]
    with ExitStack() as stack:
        yield lambda *args: stack.enter_context(harness.Server(command, *args))


@pytest.fixture
def scripted(serve, tmp_path):
    """scripted(pieces, *flags) -> a server whose model answers anything with those tokens."""
    return lambda pieces, *flags: serve(
        harness.write_scripted(tmp_path / "scripted.gguf", pieces), *flags
    )
