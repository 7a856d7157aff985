"""A model's file changes while the library is reading it."""

import os
import shutil
import subprocess

import gguf
import pytest

OVERWRITES = {
    "truncated": ": > {file}",
    "copied over": "cp {other} {file}",
    "copied over with the same times": "touch -r {file} {other} && cp -p {other} {file}",
}
HARMLESS = "chmod 400 {file} && mv {file} {file}.old && mv {other} {file} && rm -f {file}.old"


@pytest.fixture
def files(model, tmp_path):
    """A model, and another of the same size and header whose weights are noise."""
    data = model().read_bytes()
    start = gguf.GGUFReader(model()).data_offset
    (tmp_path / "other.gguf").write_bytes(data[:start] + data[start:][::-1])
    return {"file": shutil.copy(model(), tmp_path / "used.gguf"), "other": tmp_path / "other.gguf"}


@pytest.fixture
def meddle(build_dir):
    def run(*args):
        command = [build_dir / "meddling_probe", *args]
        return subprocess.run(command, capture_output=True, text=True, timeout=120)

    return run


def assert_refused(done, file):
    assert (done.returncode, done.stderr) == (1, f"{file} was overwritten while it was in use\n")


@pytest.mark.parametrize("how", OVERWRITES)
def test_while_loading(meddle, files, how):
    assert_refused(meddle(OVERWRITES[how].format(**files), files["file"]), files["file"])


@pytest.mark.parametrize("how", OVERWRITES)
def test_while_converting(meddle, files, tmp_path, how):
    done = meddle(OVERWRITES[how].format(**files), files["file"], tmp_path / "out.gguf")
    assert done.returncode == 1 and f"{files['file']} was overwritten" in done.stderr
    assert not (tmp_path / "out.gguf").exists()


def test_a_later_part_while_loading(meddle, model, llama_cpp, tmp_path):
    split = [llama_cpp("llama-gguf-split"), "--split-max-tensors", "8", model(), tmp_path / "m"]
    subprocess.run(split, check=True, capture_output=True)
    first, *_, last = sorted(tmp_path.glob("m-*.gguf"))
    assert_refused(meddle(f": > {last}", first), last)


def test_renaming_and_deleting_change_no_conversion(meddle, suri, model, files, tmp_path):
    assert meddle(HARMLESS.format(**files), files["file"], tmp_path / "a.gguf").returncode == 0
    suri("convert", model(), tmp_path / "b.gguf", "--type", "Q8_0")
    assert (tmp_path / "a.gguf").read_bytes() == (tmp_path / "b.gguf").read_bytes()


@pytest.mark.parametrize("role", ["model", "draft"])
def test_between_requests(serve, model, files, role):
    file = files["file"]
    server = serve(file) if role == "model" else serve(model(), "-md", file)
    os.truncate(file, 0)
    reply = server.post("/completion", {"prompt": "one two", "n_predict": 40, "ignore_eos": True})
    assert reply.status_code >= 400 and file.name in reply.text
