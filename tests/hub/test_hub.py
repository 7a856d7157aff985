"""Finding, downloading and caching models, against a hub on loopback."""

import email.utils
import fcntl
import json
import os
import shutil
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import hub_support
import huggingface_hub
import pytest
from hub_support import CHECKPOINT, DATA, EMBEDDER, GGUF, REPO, downloaded, named, write
from mock_hub import etag

from harness import wait_until

cache, hub, resolve = hub_support.cache, hub_support.hub, hub_support.resolve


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
@pytest.mark.windows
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


@pytest.mark.windows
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
    resolve("./m:Q9_9", error="unknown type Q9_9")
    resolve("./m:../x", error="has no ../x")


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
        ("", "m-Q8_0.gguf", ["mtp-m-Q4_0.gguf", "dflash-m-Q4_0.gguf", "m-eagle3-Q4_0.gguf"]),
        ("", "m-F16.gguf", ["MTP/m-Q8_0.gguf", "m.draft.Q4_0.gguf", "m-LoRA-Q8_0.gguf"]),
        ("", "m-MTP-Q8_0.gguf", ["mtp-m-Q4_0.gguf", "m-MTP-draft-Q4_0.gguf"]),
        ("", "m-lora-merged-Q4_0.gguf", ["m-lora-merged-Q8_0.gguf"]),
        ("", "flora-Q4_0.gguf", ["m-Q8_0.gguf"]),
        (":*q4_0.gguf", "m-Q4_0.gguf", ["mtp-m-Q4_0.gguf"]),
        (":m-draft-Q4_0.gguf", "m-draft-Q4_0.gguf", ["m-Q4_0.gguf"]),
        ("", "m-q4.gguf", ["m-fp16.gguf", "m-Q8_0.gguf"]),
        ("", "m-UD-Q5_K_XL.gguf", ["m-BF16.gguf", "m-UD-Q8_K_XL.gguf", "m-UD-Q2_K_XL.gguf"]),
        ("", "m-IQ1_S.gguf", ["m-F16.gguf", "m-F32.gguf"]),
        ("", "m-TQ2_0.gguf", ["m-Q1_0.gguf", "m-F16.gguf"]),
        ("", "m-Q1_0.gguf", ["m-F16.gguf"]),
        ("", "m-NVFP4.gguf", ["m-Q8_0.gguf", "m-F8_E4M3.gguf"]),
        ("", "m-F8_E4M3.gguf", ["m-Q2_0.gguf", "m-BF16.gguf"]),
        (":f8_e4m3", "m-F8_E4M3-v2.gguf", ["m-Q8_0.gguf"]),
        ("", "m-int4.gguf", ["m-f16.gguf"]),
        ("", "m.q6.f16.gguf", ["m.f16.gguf"]),
        ("", "m-Q8_0.gguf", ["m-Q4_0_4_8.gguf", "m-q4_0-unquantized-F16.gguf"]),
    ],
)
def test_choice_of_gguf(resolve, hub, tag, expected, others):
    hub.files = named(*others, expected)
    assert resolve(REPO + tag).path.read_text() == expected
    assert downloaded(hub) == [expected]


def test_sizes_decide_where_names_do_not(resolve, hub):
    hub.files = {"m.gguf": b"large", "m-compact.gguf": b"s"}
    assert resolve().path.name == "m-compact.gguf"
    assert resolve(mode="original").path.name == "m.gguf"


def test_sizes_tell_a_model_from_a_helper_where_names_mislead(resolve, hub):
    hub.files = {"m-Q8_0.gguf": bytes(8500), "m-assistant-Q4_K_M.gguf": bytes(200)}
    assert resolve().path.name == "m-Q8_0.gguf"
    hub.files = {"m-BF16.gguf": bytes(16000), "m-MTP-Q4_K_M.gguf": bytes(4900)}
    hub.files["m-draft-Q4_K_M.gguf"] = bytes(1500)
    assert resolve().path.name == resolve(REPO + ":Q4_K_M").path.name == "m-MTP-Q4_K_M.gguf"


def test_a_word_of_the_repositorys_name_marks_no_helper(resolve, hub):
    hub.files = CHECKPOINT | named("tiny-lora-merged.Q4_K_M.gguf")
    assert resolve("acme/tiny-lora-merged").path.name == "tiny-lora-merged.Q4_K_M.gguf"


def test_a_side_file_is_not_taken_for_want_of_a_model(resolve, hub):
    hub.files = named("m-Q8_0.gguf", "mtp-m-Q4_0.gguf")
    resolve(REPO + ":Q4_0", error="has no Q4_0; it has Q8_0\n")
    hub.files = named("mtp-m-Q4_0.gguf")
    resolve(error="only files that go with one, such as mtp-m-Q4_0.gguf")
    hub.files = CHECKPOINT | named("m-lora.gguf")
    assert resolve().converted


@pytest.mark.parametrize(
    "page, expected",
    [
        ("/resolve/main/a%20b+%C3%A9%5B1%5D.gguf?download=true", "a b+é[1].gguf"),
        ("/blob/main/c:100%.gguf#top", "c:100%.gguf"),
        ("?show_file_info=x%2Fm-Q8_0.gguf", "x/m-Q8_0.gguf"),
        ("/blob/main/x/mtp-m.gguf", "x/mtp-m.gguf"),
    ],
)
def test_a_link_names_one_file(resolve, hub, page, expected):
    hub.files = named(GGUF, "y/" + expected, expected)
    link = f"https://huggingface.co/{REPO}{page}"
    assert resolve(link).path.read_text() == expected
    del hub.files[expected]
    resolve(link, error="has no")


def test_an_unknown_tag_lists_the_known_ones(resolve, hub):
    hub.files = named("m-Q4_K_M.gguf", "m-q8_0.gguf", "mmproj-F16.gguf")
    resolve(REPO + ":Q4_K", error="has no Q4_K; it has Q4_K_M, Q8_0\n")


@pytest.mark.windows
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


@pytest.mark.windows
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


@pytest.mark.windows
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
        "tokenizer.json": b"{}",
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
    hub.files = {name: data for name, data in CHECKPOINT.items() if name != "tokenizer.json"}
    resolve(error="has no tokenizer.json")
    hub.files = {name: data for name, data in EMBEDDER.items() if name != "head/model.safetensors"}
    resolve(error="has no head/model.safetensors")
    assert "model.safetensors" not in downloaded(hub)


def test_the_files_of_sentence_transformers_are_fetched(resolve, hub):
    hub.files = EMBEDDER | named("checkpoint-5/model.safetensors", "onnx/config.json")
    resolve()
    assert sorted(downloaded(hub)) == sorted(EMBEDDER)


def test_a_folder_is_converted_again_when_any_of_those_files_changes(resolve, tmp_path):
    write(tmp_path / "m", EMBEDDER)
    resolve("m")
    for name in EMBEDDER:
        os.utime(tmp_path / "m" / name, (1, 1))
        assert resolve("m").converted, name
    write(tmp_path / "m", named("results.json"))
    assert not resolve("m").converted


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
@pytest.mark.windows
def test_faults_are_overcome(resolve, hub, faults, ranges):
    hub.faults = list(faults)
    assert resolve(HF_HUB_DOWNLOAD_TIMEOUT=2).path.read_bytes() == DATA
    assert [asked for _, asked in hub.downloads] == ranges


@pytest.mark.windows
def test_a_cancelled_download_resumes(resolve, hub, cache):
    resolve(REPO, "1", error="cancelled")
    kept = blob(cache, ".incomplete").stat().st_size
    assert resolve().path.read_bytes() == DATA
    assert hub.downloads == [(GGUF, None), (GGUF, f"bytes={kept}-")]


@pytest.mark.parametrize("kind, requests", [("whole", 0), ("too long", 1), ("wrong", 2)])
@pytest.mark.windows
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
@pytest.mark.windows
def test_bad_bytes_never_enter_the_cache(resolve, hub, cache, files, fault, error):
    hub.files, hub.faults = files, [fault] * 2
    resolve(error=error)
    assert list(blob(cache).parent.iterdir()) == []


def test_retries_end(resolve, hub):
    hub.faults = [500] * 9
    resolve(error="HTTP 500")
    assert len(hub.downloads) == 5


@pytest.mark.parametrize("header", ["RateLimit", "Retry-After", "Retry-After with a date"])
def test_the_hub_is_left_alone_for_as_long_as_it_asks(resolve, hub, header):
    hub.closed_until = int(time.time()) + 2
    hub.closed_headers = {
        "RateLimit": {"RateLimit": '"pages";r=7;t=900, "api"; r=0; t=2'},
        "Retry-After": {"Retry-After": 2},
        "Retry-After with a date": {
            "Retry-After": email.utils.formatdate(hub.closed_until, usegmt=True)
        },
    }[header]
    assert resolve().path.read_bytes() == DATA
    assert sum(path.endswith("/revision/main") for _, path, _ in hub.requests) <= 2


@pytest.mark.parametrize("wait", ["silence", "rate limit", "stall"])
@pytest.mark.windows
def test_a_scope_stops_a_wait_for_the_hub(resolve, hub, tmp_path, wait):
    hub.is_silent = wait == "silence"
    hub.refusal = (429, {"RateLimit": '"api";r=0;t=290'}) if wait == "rate limit" else None
    hub.faults = ["stall"]
    seen = hub.downloads if wait == "stall" else hub.requests
    with ThreadPoolExecutor() as pool:
        stopped = pool.submit(resolve, error="stopped by its scope")
        wait_until(lambda: seen)
        (tmp_path / "cancel").touch()
        stopped.result()
    assert len(seen) == 1


def test_a_cached_copy_does_not_hide_that_a_scope_stopped_the_work(resolve, tmp_path):
    resolve()
    (tmp_path / "cancel").touch()
    resolve(error="stopped by its scope")


@pytest.mark.parametrize("lock", ["download", "conversion"])
def test_a_scope_stops_a_wait_for_a_lock(resolve, hub, cache, tmp_path, lock):
    hub.files = CHECKPOINT
    path = {
        "download": cache / f".locks/models--acme--tiny/{etag(GGUF, DATA)}.lock",
        "conversion": tmp_path / ".cache/suri/converted/models--acme--tiny/own-precision/lock",
    }[lock]
    path.parent.mkdir(parents=True)
    last = "tokenizer.json" if lock == "download" else "model.safetensors"
    with path.open("w") as held, ThreadPoolExecutor() as pool:
        fcntl.flock(held, fcntl.LOCK_EX)
        stopped = pool.submit(resolve, error="stopped by its scope")
        wait_until((cache / "models--acme--tiny/snapshots" / hub.commit / last).exists)
        (tmp_path / "cancel").touch()
        stopped.result()


@pytest.mark.windows
def test_disk_space_is_checked_first(resolve, hub):
    hub.edit_entry = lambda entry: entry | {"size": 2**44}
    resolve(error="make room")
    assert hub.downloads == []


@pytest.mark.windows
def test_two_processes_share_one_download_and_one_conversion(resolve, hub):
    hub.files, hub.delay = CHECKPOINT, 0.1
    with ThreadPoolExecutor() as pool:
        results = list(pool.map(resolve, [REPO] * 3))
    assert len({result.path for result in results}) == 1
    assert sum(result.converted for result in results) == 1
    assert downloaded(hub).count("model.safetensors") == 1


# Trust


@pytest.mark.windows
def test_the_token_goes_to_the_hub_alone(resolve, hub):
    resolve(HF_TOKEN="hf_test")
    sent = {(server, headers["Authorization"]) for server, _, headers in hub.requests}
    assert sent == {(hub.api, "Bearer hf_test"), (hub.cdn, None)}
    resolve("acme/other", HF_TOKEN="a\nb", error="HF_TOKEN")


def test_token_file(resolve, hub, tmp_path):
    write(tmp_path, {"hf/token": "\ufeffhf_saved\r\n\r\n".encode()})
    resolve(HF_HOME=tmp_path / "hf")
    assert hub.requests[0][2]["Authorization"] == "Bearer hf_saved"


@pytest.mark.windows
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
        (429, {"RateLimit": '"api";r=0;t=3600'}, "try again later, in 3600 s"),
        (200, {}, "did not answer as a model hub does"),
    ],
)
@pytest.mark.windows
def test_refusals(resolve, hub, status, headers, error):
    hub.refusal = (status, headers)
    resolve(error=error)
    assert len(hub.requests) == 1


# The cache


@pytest.mark.windows
def test_offline(resolve, hub):
    resolve(HF_HUB_OFFLINE="true", error="HF_HUB_OFFLINE is set")
    assert hub.requests == []
    path = resolve().path
    hub.files |= named("tiny-Q8_0.gguf")
    resolve(REPO + ":Q8_0")  # moves refs/main to a snapshot without the first file
    hub.requests.clear()
    assert resolve(REPO + ":Q4_K_M", HF_HUB_OFFLINE=1).path == path
    assert hub.requests == []


@pytest.mark.windows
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


@pytest.mark.windows
def test_huggingface_hub_reads_our_cache(resolve, hub, cache):
    hub.files = CHECKPOINT
    resolve()
    for name, data in CHECKPOINT.items():
        path = huggingface_hub.hf_hub_download(REPO, name, cache_dir=cache, local_files_only=True)
        assert Path(path).read_bytes() == data
    scan = huggingface_hub.scan_cache_dir(cache)
    assert scan.warnings == [] and [repo.nb_files for repo in scan.repos] == [len(CHECKPOINT)]


@pytest.mark.windows
def test_we_read_the_cache_of_huggingface_hub(resolve, hub, cache):
    hub.files = CHECKPOINT

    def fetch(name):
        huggingface_hub.hf_hub_download(REPO, name, cache_dir=cache, endpoint=hub.url, token=False)

    fetch("config.json")
    fetch("model.safetensors")
    resolve(HF_HUB_OFFLINE=1, error="has no tokenizer.json")
    fetch("tokenizer.json")
    hub.downloads.clear()
    assert "tokenizer.json" in resolve().path.read_text()
    assert downloaded(hub) == ["1_Pooling/config.json"]
