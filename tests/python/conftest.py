"""The package comes from the build folder, without being installed."""

import os
import subprocess
import sys
import textwrap
from contextlib import ExitStack
from functools import cache
from pathlib import Path

import pytest

import harness

TESTS = Path(__file__).parents[1]
PACKAGES = Path(os.environ.get("SURI_BUILD_DIR", TESTS.parent / "build")).resolve() / "python"
# With two other layers' folders, for their mock hub and their scripted replies.
sys.path[:0] = map(str, [PACKAGES, TESTS / "hub", TESTS / "server"])


@pytest.fixture
def load():
    """load(path, **keywords) -> a Llama, which is closed after the test."""
    from suri import Llama

    with ExitStack() as stack:
        usual = {"verbose": False, "n_threads": 1, "n_gpu_layers": 0}
        yield lambda path, **keywords: stack.enter_context(Llama(path, **usual | keywords))


@pytest.fixture
def llm(load, model):
    """Random weights."""
    return load(model())


@pytest.fixture(scope="session")
def script_file(tmp_path_factory):
    """script_file(*pieces) -> the path of a model that answers anything with those tokens."""
    return cache(
        lambda *pieces: harness.write_scripted(
            tmp_path_factory.mktemp("script") / "scripted.gguf", pieces
        )
    )


@pytest.fixture
def python():
    """python(code or path, *args) -> the output of an interpreter that ended well and quietly."""

    def run(program, *args):
        words = [program] if isinstance(program, Path) else ["-c", textwrap.dedent(program)]
        done = subprocess.run(
            [sys.executable, "-X", "faulthandler", *words, *args],
            env=os.environ | {"PYTHONPATH": str(PACKAGES)},
            capture_output=True,
            text=True,
            timeout=120,
        )
        assert done.returncode == 0, done.stderr
        assert "Traceback" not in done.stderr and "Exception" not in done.stderr, done.stderr
        return done.stdout

    return run
