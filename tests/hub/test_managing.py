"""`suri list`, `show`, `rm` and `ps`, and Ollama's routes that pull and delete."""

import fcntl
import json
import shutil

import hub_support
import huggingface_hub
import ollama
import pytest
import requests
from hub_support import GGUF, REPO, write

from harness import free_port, post_bytes, wait_until

hub = hub_support.hub

Q8 = "tiny-Q8_0.gguf"


@pytest.fixture(autouse=True)
def isolated(hub, model, monkeypatch, tmp_path):
    monkeypatch.delenv("HF_HUB_OFFLINE", raising=False)
    monkeypatch.setenv("HF_ENDPOINT", hub.url)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setenv("SURI_CACHE", str(tmp_path / "suri"))
    monkeypatch.chdir(tmp_path)
    hub.files = {GGUF: model().read_bytes(), Q8: model(kind="Q8_0").read_bytes()}


@pytest.fixture
def listed(suri):
    """listed() -> the last column of `suri list`, by name."""

    def read():
        rows = [line.split("  ") for line in suri("list").stdout.splitlines()[1:]]
        return {row[0]: row[-1].strip() for row in rows}

    return read


@pytest.fixture
def checkpoint(seeing):
    return seeing.model.with_name("checkpoint")


def files_of(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def contents(tmp_path):
    """The size of each file in the caches that is no link and no record."""
    paths = [path for cache in ("hub", "suri") for path in (tmp_path / cache).rglob("*")]
    return {
        path: path.stat().st_size
        for path in paths
        if path.is_file() and not path.is_symlink()
        if not {".locks", ".suri", "refs", "lock"} & set(path.parts)
    }


def assert_size(text, count):
    number, unit = text.split()
    assert float(number) == pytest.approx(count / {"KiB": 2**10, "MiB": 2**20}[unit], rel=0.01)


def test_every_listed_name_runs_its_own_model(suri, hub, listed, checkpoint, tmp_path):
    hub.files["a/tiny-UD-Q4_K_M.gguf"] = hub.files["plain.gguf"] = hub.files[GGUF]
    paths = {suri("pull", f"{REPO}:{tag}").stdout for tag in ("Q8_0", "UD-Q4_K_M", "plain.gguf")}
    paths.add(suri("pull", shutil.copytree(checkpoint, tmp_path / "local")).stdout)
    shutil.rmtree(tmp_path / "local")
    assert {suri("pull", name).stdout for name in listed()} == paths
    # A folder with the owner's name would make these paths. The stem is the server's name.
    (tmp_path / "acme").mkdir()
    for name in [*listed(), "tiny-Q8_0", "TINY-Q8_0:latest"]:
        assert suri("run", name, "Hi", "-n", 1, "-t", 1, "--offline").stdout.endswith("\n")


def test_a_model_that_cannot_run_is_reported_apart_and_can_be_removed(suri, listed, tmp_path):
    blob = (tmp_path / suri("pull", REPO).stdout.strip()).resolve()
    blob.write_bytes(blob.read_bytes().replace(b"llama", b"zebra"))
    assert listed() == {}
    assert f"{REPO}:Q4_K_M" in suri("list").stderr and "zebra" in suri("list").stderr
    suri("rm", f"{REPO}:Q4_K_M")
    assert contents(tmp_path) == {}


@pytest.mark.parametrize("without_links", ["0", "1"])
def test_rm_frees_one_quant_in_every_version(
    suri, hub, listed, tmp_path, monkeypatch, without_links
):
    monkeypatch.setenv("HF_HUB_DISABLE_SYMLINKS", without_links)
    suri("pull", f"{REPO}:Q8_0")
    kept = contents(tmp_path)
    suri("pull", REPO)
    hub.files[GGUF] = hub.files[GGUF].replace(b"random weights", b"RANDOM WEIGHTS")
    suri("pull", REPO)
    assert_size(listed()[f"{REPO}:Q4_K_M"], 2 * len(hub.files[GGUF]))
    assert "choose among" in suri("rm", REPO, check=False).stderr

    done = suri("rm", f"hf.co/{REPO}:q4_k_m")
    assert_size(done.stdout.split("(")[1].strip(")\n"), 2 * len(hub.files[GGUF]))
    assert contents(tmp_path) == kept and list(listed()) == [f"{REPO}:Q8_0"]
    assert huggingface_hub.scan_cache_dir(tmp_path / "hub").warnings == []
    suri("rm", REPO)
    assert list((tmp_path / "hub").glob("models*")) == []


def test_a_projector_goes_with_the_last_model_that_needs_it(suri, hub, seeing, tmp_path):
    weights = seeing.model.read_bytes()
    projector = seeing.projector.read_bytes()
    hub.files = {GGUF: weights, Q8: weights, "mmproj-F16.gguf": projector}
    for quant in ("Q4_K_M", "Q8_0"):
        suri("pull", f"{REPO}:{quant}")
    suri("rm", f"{REPO}:Q4_K_M")
    assert "pictures" in suri("show", f"{REPO}:Q8_0").stdout  # though the two had one blob
    suri("rm", f"{REPO}:Q8_0")
    assert contents(tmp_path) == {}


def test_a_checkpoint_goes_with_its_last_conversion(suri, hub, listed, checkpoint, tmp_path):
    hub.files = files_of(checkpoint)
    suri("pull", f"{REPO}:F16")
    one = contents(tmp_path)
    assert_size(listed()[f"{REPO}:F16"], sum(one.values()))
    suri("pull", f"{REPO}:Q8_0")
    assert_size(suri("list").stderr.split(" on disk")[0], sum(contents(tmp_path).values()))
    suri("rm", f"{REPO}:Q8_0")
    assert contents(tmp_path) == one
    suri("pull", REPO)
    assert f"{REPO}, {REPO}:F16" in suri("rm", REPO).stdout
    assert [*tmp_path.glob("hub/models*"), *tmp_path.glob("suri/converted/*")] == []


def test_rm_deletes_nothing_else(suri, hub, listed, checkpoint, model, tmp_path):
    mine = shutil.copy(model(), tmp_path / "mine.gguf")
    local = shutil.copytree(checkpoint, tmp_path / "local")
    snapshot = (tmp_path / suri("pull", REPO).stdout.strip()).parent
    suri("pull", "acme/tiny2")
    suri("pull", "local:Q8_0")
    # Another program's file, another branch that shares the blob, and a link to the user's own.
    repository, branch = snapshot.parents[1], "b" * 40
    write(repository, {f"{snapshot}/README.md": b"Hello", "refs/dev": branch.encode()})
    shutil.copytree(snapshot, snapshot.with_name(branch), symlinks=True)
    (snapshot / "own-Q5_0.gguf").symlink_to(mine)
    before = contents(tmp_path)

    (tmp_path / "tiny-Q4_K_M").mkdir()  # as the models' stem is
    assert "yours to delete" in suri("rm", "tiny-Q4_K_M", check=False).stderr
    for name in ("mine.gguf", mine, ".", "..", "hub", "acme/..", "acme/*", f"{REPO}:*", "acme/tin"):
        assert suri("rm", name, check=False).returncode == 1
    suri("rm", f"{REPO}:Q4_K_M", f"{REPO}:Q5_0")
    assert contents(tmp_path) == before and (snapshot.with_name(branch) / GGUF).exists()
    suri("rm", "local")
    assert list(listed()) == ["acme/tiny2:Q4_K_M"]
    assert files_of(local) == files_of(checkpoint) and mine.read_bytes() == model().read_bytes()


def test_rm_takes_no_lookalike_and_no_flag_of_the_shells_rm(suri, hub, listed):
    hub.files["tiny-UD-Q4_K_M.gguf"] = hub.files[GGUF]
    suri("pull", f"{REPO}:UD-Q4_K_M")
    (name,) = listed()
    assert f"but {name} is" in suri("rm", f"{REPO}:Q4_K_M", check=False).stderr
    for flags in (["-i"], ["-f", "a/b"], ["-r", "a/b"]):
        assert "unknown option" in suri("rm", *flags, name, check=False).stderr
    assert list(listed()) == [name]
    suri("rm", f"{REPO}:UD-Q4_K_M")
    assert listed() == {}


def test_rm_frees_an_unfinished_download_but_not_a_running_one(suri, tmp_path):
    write(tmp_path / "hub", {"models--acme--tiny/blobs/ab.incomplete": b"half"})
    write(tmp_path / "hub", {".locks/models--acme--tiny/ab.lock": b""})
    with open(tmp_path / "hub/.locks/models--acme--tiny/ab.lock") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        assert "being downloaded" in suri("rm", REPO, check=False).stderr
    assert suri("rm", REPO).stdout == f"removed {REPO} (4 B)\n"
    assert contents(tmp_path) == {}


def test_show_describes_a_model_and_downloads_nothing(suri, hub, model):
    assert "suri pull" in suri("show", REPO, check=False).stderr and hub.requests == []
    suri("pull", REPO)
    for name in (REPO, model()):
        rows = dict(line.split("  ", 1) for line in suri("show", name).stdout.splitlines())
        assert (rows["architecture"].strip(), rows["made for"].strip()) == ("llama", "chat, tools")
        assert_size(rows["size"], model().stat().st_size)


def test_ps_lists_what_a_server_has_loaded(suri, serve, model):
    server = serve(model(), "-a", "tea", "-m", model(kind="Q8_0"), "--api-key", "sesame", "-c", 256)
    words = ["ps", "--port", server.port]
    assert "--api-key" in suri(*words, check=False).stderr
    assert len(suri(*words, "--api-key", "sesame").stdout.splitlines()) == 1
    server.post("/api/generate", {"model": "tea"}, headers={"Authorization": "Bearer sesame"})
    row = suri(*words, env={"SURI_API_KEY": "sesame"}).stdout.splitlines()[1].split()
    assert (row[0], row[-1]) == ("tea", "256")
    assert "no server answers" in suri("ps", "--port", free_port(), check=False).stderr


def test_without_the_flag_only_a_served_model_can_be_pulled(serve, hub, tmp_path):
    server = serve(REPO, "--no-webui")
    assert requests.head(server.url, headers={"User-Agent": "ollama/0.24.0"}, timeout=10).ok
    client, before, asked = ollama.Client(server.url), contents(tmp_path), len(hub.requests)
    for name in (client.list().models[0].model, REPO, f"hf.co/{REPO}:Q4_K_M"):
        assert client.pull(name).status == "success"
        assert [line.status for line in client.pull(name, stream=True)] == ["success"]
    for request in (lambda: client.pull(f"{REPO}:Q8_0"), lambda: client.delete(REPO)):
        with pytest.raises(ollama.ResponseError, match="--manage-models"):
            request()
    assert contents(tmp_path) == before and len(hub.requests) == asked


def test_ollamas_client_pulls_runs_and_deletes(serve, hub, tmp_path):
    hub.files = {"tiny-UD-Q4_K_XL.gguf": hub.files[GGUF]}
    name = f"hf.co/{REPO}:UD-Q4_K_XL"
    server = serve(None, "--manage-models")
    client = ollama.Client(server.url)
    assert client.list().models == []
    *_, last_bar, end = client.pull(name, stream=True)
    assert last_bar.completed == last_bar.total == len(hub.files["tiny-UD-Q4_K_XL.gguf"])
    assert end.status == "success"
    assert client.generate(name, "Hi", options={"num_predict": 2}).done
    for request in (client.show, client.delete):
        with pytest.raises(ollama.ResponseError, match="404"):
            request("acme/other")
    assert client.delete(name).status == "success"
    assert client.list().models == [] and contents(tmp_path) == {}
    wait_until(lambda: client.ps().models == [])


def test_a_request_reaches_only_the_hub_and_the_cache(serve, hub, model, checkpoint, tmp_path):
    (tmp_path / "own").mkdir()
    mine = shutil.copy(model(), tmp_path / "own/mine.gguf")
    shutil.copytree(checkpoint, tmp_path / "acme/local")
    server = serve(None, "--manage-models", "--models-dir", "own")
    for name in ("llama3", "", str(checkpoint), "../own", "acme/../own", f"{hub.url}/{REPO}"):
        assert server.post("/api/pull", {"model": name}).status_code == 400
    assert hub.requests == []
    for name, status in [("mine", 403), (str(mine), 404)]:
        reply = requests.delete(server.url + "/api/delete", json={"name": name}, timeout=10)
        assert reply.status_code == status and mine.exists()
    assert server.ask("/api/pull", model="acme/local", stream=False) == {"status": "success"}
    assert hub.downloads and not (tmp_path / "suri").exists()
    reply = server.post("/api/pull", {"model": f"{REPO}:Q2_K"})
    assert reply.status_code == 500 and "has no Q2_K" in json.loads(reply.text)["error"]


def test_a_pull_stops_when_its_client_leaves(serve, hub, tmp_path):
    server = serve(None, "--manage-models")
    hub.faults = [None, "stall"]
    with server.connect() as connection:
        connection.sendall(post_bytes("/api/pull", model=REPO))
        wait_until(lambda: sum(contents(tmp_path).values()) > len(hub.files[GGUF]) / 2)
        assert server.get("/api/tags").json() == {"models": []}
    assert server.ask("/api/pull", model=REPO, stream=False) == {"status": "success"}
    assert not hub.downloads[-1][1].startswith("bytes=0-")
