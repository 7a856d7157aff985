"""Finding, downloading and caching models, against a hub on loopback."""

import json
import os
import random
import shutil
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import huggingface_hub
import pytest
from mock_hub import MockHub, etag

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
        assert done.returncode == (1 if error else 0), done.stderr
        assert (error or "") in done.stderr
        done.lines = done.stdout.splitlines()
        done.converted = any(line.startswith("convert") for line in done.lines)
        done.path = None if error else tmp_path / done.lines[-1]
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


def blob(cache, suffix=""):
    return cache / "models--acme--tiny/blobs" / (etag(GGUF, DATA) + suffix)


def leave_partial(cache, data):
    write(blob(cache).parent, {blob(cache, ".incomplete").name: data})


# Sources


@pytest.mark.parametrize(
    "source, error",
    [
        ("models/x.gguf", "no such file"),
        ("other/x.GGUF", "no such file"),
        ("models/x", "no such file"),
        ("./acme/tiny", "no such file"),
        ("/acme/tiny", "no such file"),
        ("../tiny", "no such file"),
        ("a/b/c", "no such file"),
        ("a--b/c", "no such file"),
        ("tiny", "owner/repo"),
        ("", "no model was named"),
        ("models", "has no GGUF model"),
        ("models/any name:Q8_0", "takes no quant"),
        ("hf.co/acme", "does not name a model"),
        ("hf.co/acme/tiny/tree/dev", "does not name a model"),
    ],
)
def test_mistakes_stay_off_the_network(resolve, hub, tmp_path, source, error):
    write(tmp_path, named("models/any name"))
    resolve(source, error=error)
    assert hub.requests == []


@pytest.mark.parametrize(
    "source",
    [
        "acme/tiny:latest",
        "hf.co/acme/tiny:q4_k_m",
        "https://huggingface.co/acme/tiny/",
        "https://huggingface.co/acme/tiny/tree/main",
        f"https://huggingface.co/acme/tiny/resolve/main/{GGUF}?download=true",
    ],
)
def test_spellings_of_a_repository(resolve, hub, cache, source):
    assert resolve(source).path == cache / "models--acme--tiny/snapshots" / hub.commit / GGUF


def test_local_files_and_folders(resolve, hub, tmp_path):
    write(tmp_path, named("a:b", "acme/tiny/m-Q8_0.gguf", "acme/tiny/m-F16.gguf"))
    write(tmp_path, named("acme/tiny/._m-Q4_0.gguf", "mix/a-Q4_0.gguf", "mix/b-Q8_0.gguf"))
    assert resolve("a:b").path.name == "a:b"
    assert resolve().path.name == "m-Q8_0.gguf"
    assert resolve(REPO + ":f16").path.name == "m-F16.gguf"
    assert resolve(mode="original").path.name == "m-F16.gguf"
    resolve("mix", error="several models")
    assert hub.requests == []


def test_a_folder_is_converted_once_for_each_type_until_it_changes(resolve, tmp_path):
    write(tmp_path / "m", CHECKPOINT | named("old.gguf"))
    assert resolve("m", mode="original").path == tmp_path / "m"
    first, quantized = resolve("m"), resolve("m/:q8_0")
    assert first.converted and quantized.path.read_text().startswith("type=Q8_0 ")
    assert first.path.is_relative_to(tmp_path / ".cache/suri")
    again = resolve(tmp_path / "m")
    assert again.path == first.path and not again.converted

    os.utime(tmp_path / "m/tokenizer.json", (1, 1))
    assert resolve("m").converted
    assert not first.path.exists() and quantized.path.exists()
    resolve("m:Q9_9", error="unknown type Q9_9")
    resolve("m:../x", error="has no ../x")


# Choosing files


@pytest.mark.parametrize(
    "tag, expected, others",
    [
        ("", "m.Q4_K_M.gguf", ["m.Q8_0.gguf", "m.Q4_0.gguf", "m.f16.gguf"]),
        ("", "m-Q8_0.gguf", ["m-Q2_K.gguf", "m-BF16.gguf", "mmproj-Q4_K_M.gguf"]),
        ("", "model.gguf", ["imatrix.gguf", "m.imatrix.gguf", "m-mmproj-f16.gguf"]),
        ("", "m-Q4_K_M-imatrix.gguf", ["m-Q8_0.gguf"]),
        ("", "m-q8_0.gguf", ["m-q4_k_m-00001-of-00002.gguf"]),
        (":q4_k", "long-name-Q4_K.gguf", ["m-Q4_K_M.gguf"]),
        (":Q4_0", "long_name_q4_0_v2.gguf", ["m-Q4_0_4_8.gguf"]),
        (":F16", "long-name-fp16.gguf", ["m-BF16.gguf", "mmproj-F16.gguf"]),
        (":ud-q4_k_xl", "m-UD-Q4_K_XL.gguf", ["m-Q4_K_XL.gguf"]),
        (":Q6_K", "Q6_K/a b#é.gguf", ["Q8_0/m.gguf"]),
        (":b.gguf", "b.gguf", ["a.gguf", "ab.gguf"]),
        ("", "m-Q8_0.gguf", ["config.json", "model.safetensors"]),
    ],
)
def test_choice_of_gguf(resolve, hub, tag, expected, others):
    hub.files = named(*others, expected)
    assert resolve(REPO + tag).path.read_text() == expected
    assert downloaded(hub) == [expected]


def test_an_unknown_tag_lists_the_known_ones(resolve, hub):
    hub.files = named("m-Q4_K_M.gguf", "m-q8_0.gguf", "mmproj-F16.gguf")
    resolve(REPO + ":Q4_K", error="has no Q4_K; it has Q4_K_M, Q8_0\n")


def test_split_file(resolve, hub):
    parts = [f"Q4_K_M/m-Q4_K_M-0000{part}-of-00003.gguf" for part in (1, 2, 3)]
    hub.files = named("README.md", "m-Q8_0.gguf", *reversed(parts))
    folder = resolve().path.parent
    assert [(folder / Path(part).name).read_text() for part in parts] == parts
    assert resolve(HF_HUB_OFFLINE=1).path.read_text() == parts[0]
    (folder / Path(parts[1]).name).unlink()
    resolve(HF_HUB_OFFLINE=1, error="HF_HUB_OFFLINE")
    del hub.files[parts[2]]
    resolve(REPO + ":Q4_K_M", error="only 2 of the 3 parts")


def test_a_checkpoint_is_fetched_sparingly_and_converted_once(resolve, hub, cache):
    unwanted = named("onnx/model.onnx", "consolidated.safetensors", "vocab.json", "README.md")
    hub.files = CHECKPOINT | unwanted
    first = resolve()
    assert first.path.read_text() == (
        "type= 1_Pooling chat_template.jinja config.json model.safetensors tokenizer.json"
    )
    assert resolve(REPO + ":q8_0").converted
    assert resolve(mode="original").path.name == hub.commit
    resolve(REPO + ":Q8_0", mode="original", error="safetensors checkpoint")

    shutil.rmtree(cache)
    hub.downloads.clear()
    for again in (resolve(), resolve(HF_HUB_OFFLINE=1)):
        assert again.path == first.path and not again.converted
    assert hub.downloads == []


def test_a_new_commit_reuses_blobs_and_replaces_the_conversion(resolve, hub):
    hub.files = dict(CHECKPOINT)
    old = resolve().path
    hub.files["tokenizer.json"] = b"[]"
    hub.downloads.clear()
    assert resolve().converted and not old.exists()
    assert downloaded(hub) == ["tokenizer.json"]


def test_only_the_shards_in_the_index(resolve, hub):
    index = {"weight_map": {"x": "a.safetensors", "y": "b.safetensors", "z": "a.safetensors"}}
    hub.files = {
        "config.json": b"llama",
        "model.safetensors.index.json": json.dumps(index).encode(),
    }
    wanted = [*hub.files, "a.safetensors", "b.safetensors"]
    hub.files |= named("a.safetensors", "b.safetensors", "c.safetensors")
    resolve()
    assert downloaded(hub) == wanted
    hub.files["model.safetensors.index.json"] = b'{"weight_map": {"x": "../a.safetensors"}}'
    resolve(error="which is missing")


def test_no_weights_are_fetched_for_what_cannot_be_converted(resolve, hub):
    hub.files = CHECKPOINT | {"config.json": b"t5"}
    resolve(error="unknown architecture")
    hub.files = CHECKPOINT
    resolve(REPO + ":Q2_K", error="unknown type")
    assert set(downloaded(hub)) == {"config.json"}


# Transfers


def test_progress_rises_to_its_total_once(resolve):
    done = [int(line.split()[1]) for line in resolve().lines[:-1]]
    assert done == sorted(done) and done[-1] == len(DATA) > done[-2] > 0
    assert resolve().lines[:-1] == []


@pytest.mark.parametrize(
    "faults, ranges",
    [
        (["cut"], [None, "bytes=1000000-"]),
        (["cut", "ignore range"], [None, "bytes=1000000-"]),
        (["stall"], [None, "bytes=1000000-"]),
        ([503, 429], [None, None, None]),
        (["corrupt"], [None, None]),
    ],
)
def test_faults_are_overcome(resolve, hub, faults, ranges):
    hub.faults = list(faults)
    assert resolve(HF_HUB_DOWNLOAD_TIMEOUT=2).path.read_bytes() == DATA
    assert [asked for _, asked in hub.downloads] == ranges


def test_a_cancelled_download_resumes(resolve, hub, cache):
    resolve(REPO, "1", error="cancelled")
    kept = blob(cache, ".incomplete").stat().st_size
    assert resolve().path.read_bytes() == DATA
    assert hub.downloads == [(GGUF, None), (GGUF, f"bytes={kept}-")]


@pytest.mark.parametrize("kind, requests", [("whole", 0), ("too long", 1), ("wrong", 2)])
def test_leftovers(resolve, hub, cache, kind, requests):
    leave_partial(cache, {"whole": DATA, "too long": DATA + b"x", "wrong": b"junk"}[kind])
    assert resolve().path.read_bytes() == DATA
    assert len(hub.downloads) == requests


def test_a_truncated_blob_is_replaced(resolve, cache):
    resolve()
    blob(cache).write_bytes(DATA[:10])
    assert resolve().path.read_bytes() == DATA


@pytest.mark.parametrize("files", [{GGUF: DATA}, CHECKPOINT], ids=["sha-256", "git sha-1"])
@pytest.mark.parametrize("fault, error", [("corrupt", "wrong checksum"), ("long", "sent more")])
def test_bad_bytes_never_enter_the_cache(resolve, hub, cache, files, fault, error):
    hub.files, hub.faults = files, [fault] * 2
    resolve(error=error)
    assert list(blob(cache).parent.iterdir()) == []


def test_retries_end(resolve, hub):
    hub.faults = [500] * 9
    resolve(error="HTTP 500")
    assert len(hub.downloads) == 5


def test_disk_space_is_checked_first(resolve, hub):
    hub.edit_entry = lambda entry: entry | {"size": 2**44}
    resolve(error="make room")
    assert hub.downloads == []


def test_two_processes_share_one_download_and_one_conversion(resolve, hub):
    hub.files, hub.delay = CHECKPOINT, 0.1
    with ThreadPoolExecutor() as pool:
        results = list(pool.map(resolve, [REPO] * 3))
    assert len({result.path for result in results}) == 1
    assert sum(result.converted for result in results) == 1
    assert downloaded(hub).count("model.safetensors") == 1


# Trust


def test_the_token_goes_to_the_hub_alone(resolve, hub):
    resolve(HF_TOKEN="hf_test")
    sent = {(server, headers["Authorization"]) for server, _, headers in hub.requests}
    assert sent == {(hub.api, "Bearer hf_test"), (hub.cdn, None)}
    resolve("acme/other", HF_TOKEN="a\nb", error="HF_TOKEN")


def test_token_file(resolve, hub, tmp_path):
    write(tmp_path, {"hf/token": "\ufeffhf_saved\r\n\r\n".encode()})
    resolve(HF_HOME=tmp_path / "hf")
    assert hub.requests[0][2]["Authorization"] == "Bearer hf_saved"


def test_redirects_are_bounded_and_stay_on_the_web(resolve, hub, tmp_path):
    write(tmp_path, {"local": DATA})
    hub.redirect = f"file://{tmp_path}/local"
    resolve(error="not HTTPS")
    hub.redirect = f"/{REPO}/resolve/main/{GGUF}"
    resolve(error="redirects")


@pytest.mark.parametrize(
    "change, error",
    [
        ({"path": "../../../../out.gguf"}, "has no GGUF model"),
        ({"path": "{home}/out.gguf"}, "has no GGUF model"),
        ({"lfs": {"oid": "../../../out.gguf"}}, "no checksum"),
        ({"lfs": {"oid": "*" * 64}}, "gated"),
        ({"size": -1}, "no valid size"),
    ],
)
def test_a_bad_listing_writes_nothing(resolve, hub, tmp_path, change, error):
    path = change.get("path", GGUF).format(home=tmp_path)
    hub.edit_entry = lambda entry: entry | change | {"path": path}
    resolve(error=error)
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    "status, headers, error",
    [
        (401, {}, "was not found"),
        (404, {"X-Error-Code": "RepoNotFound"}, "check the name"),
        (401, {"X-Error-Code": "GatedRepo"}, "is gated: accept its terms"),
        (403, {"X-Error-Message": "Disabled."}, "(HTTP 403: Disabled.)"),
        (429, {"Retry-After": 3600}, "try again later"),
        (200, {}, "did not answer as a model hub does"),
    ],
)
def test_refusals(resolve, hub, status, headers, error):
    hub.refusal = (status, headers)
    resolve(error=error)
    assert len(hub.requests) == 1


# The cache


def test_offline(resolve, hub):
    resolve(HF_HUB_OFFLINE="true", error="HF_HUB_OFFLINE is set")
    assert hub.requests == []
    path = resolve().path
    hub.files |= named("tiny-Q8_0.gguf")
    resolve(REPO + ":Q8_0")  # moves refs/main to a snapshot without the first file
    hub.requests.clear()
    assert resolve(REPO + ":Q4_K_M", HF_HUB_OFFLINE=1).path == path
    assert hub.requests == []


def test_a_cached_model_does_not_wait_for_a_silent_hub(resolve, hub):
    path = resolve().path
    hub.is_silent = True
    start = time.monotonic()
    done = resolve()
    assert done.path == path and "using the cached copy" in done.stderr
    assert time.monotonic() - start < 8  # far below the 30 s of one stall


@pytest.mark.parametrize(
    "variable, downloads, conversions",
    [
        ("HF_HUB_CACHE", "x", ".cache/suri"),
        ("HF_HOME", "x/hub", ".cache/suri"),
        ("XDG_CACHE_HOME", "x/huggingface/hub", "x/suri"),
        ("SURI_CACHE", ".cache/huggingface/hub", "x"),
    ],
)
def test_cache_locations(resolve, hub, tmp_path, variable, downloads, conversions):
    hub.files = CHECKPOINT
    assert resolve(**{variable: "~/x"}).path.is_relative_to(tmp_path / conversions)
    assert (tmp_path / downloads / "models--acme--tiny/refs/main").read_text() == hub.commit


def test_an_unusable_cache_is_named(resolve, tmp_path):
    write(tmp_path, named("file"))
    resolve(HF_HUB_CACHE=tmp_path / "file", error=str(tmp_path / "file"))


def test_huggingface_hub_reads_our_cache(resolve, hub, cache):
    hub.files = CHECKPOINT
    resolve()
    for name, data in CHECKPOINT.items():
        path = huggingface_hub.hf_hub_download(REPO, name, cache_dir=cache, local_files_only=True)
        assert Path(path).read_bytes() == data
    scan = huggingface_hub.scan_cache_dir(cache)
    assert scan.warnings == [] and [repo.nb_files for repo in scan.repos] == [len(CHECKPOINT)]


def test_we_read_the_cache_of_huggingface_hub(resolve, hub, cache):
    hub.files = CHECKPOINT

    def fetch(name):
        huggingface_hub.hf_hub_download(REPO, name, cache_dir=cache, endpoint=hub.url, token=False)

    fetch("config.json")
    fetch("model.safetensors")
    assert "tokenizer.json" not in resolve(HF_HUB_OFFLINE=1).path.read_text()
    fetch("tokenizer.json")
    hub.downloads.clear()
    assert "tokenizer.json" in resolve().path.read_text()
    assert downloaded(hub) == ["1_Pooling/config.json"]
