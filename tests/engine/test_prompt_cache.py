"""Prompts on disk: they come back with the same bits, and only to those who may have them."""

import base64
import os
import resource
import shutil
from contextlib import contextmanager

import numpy as np
import pytest

import harness
from harness import together, tokens, wait_until

PROMPT = tokens(330)
ALL_BUT_ONE = len(PROMPT) - 1
RECURRENT, WINDOWED = "qwen3.8-27b", "gemma3-4b"


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "cache"


@pytest.fixture
def running(build_dir, folder):
    """`with running(model, *flags)` gives a server that uses the folder, and then stops it."""

    @contextmanager
    def run(model, *flags):
        command = [build_dir / "suri", "serve", "-t", 1, "--cache-dir", folder]
        with harness.Server(command, model, *flags) as server:
            yield server
            server.stop()

    return run


@pytest.fixture
def once(running):
    """once(model, *flags) -> what `ask` gives from a process of its own."""

    def run(model, *flags, **more):
        with running(model, *flags) as server:
            return ask(server, **more)

    return run


def ask(server, prompt=PROMPT, **more):
    """The tokens that were cached, and each token of the reply with its log-probability."""
    reply = server.complete(prompt, 6, n_probs=1, **more)
    steps = [(step["id"], step["logprob"]) for step in reply["completion_probabilities"]]
    return reply["timings"]["cache_n"], steps


def computed(server, prompt=PROMPT):
    return ask(server, prompt, cache_prompt=False)[1]


def pages(folder):
    return sorted(folder.glob("suri-prompts/*.page"))


def size(folder):
    return sum(page.stat().st_size for page in pages(folder))


@pytest.mark.parametrize(
    "shape, flags",
    [
        ("llama3-8b", []),
        (WINDOWED, []),
        (RECURRENT, []),
        pytest.param("llama3-8b", ["-ctk", "q8_0", "-ctv", "q8_0"], marks=pytest.mark.slow),
        pytest.param("nemotron3-nano", [], marks=pytest.mark.slow),
        pytest.param("qwen3.8-flash-next", [], marks=pytest.mark.slow),
    ],
)
def test_a_retry_a_next_turn_and_an_edit_resume_with_the_same_bits(
    running, once, model, shape, flags
):
    long = PROMPT + tokens(70)
    cached, first = once(model(shape), *flags, prompt=long)
    assert cached == 0
    next_turn = long + [token for token, _ in first] + tokens(20)
    for prompt, least in [(long, 392), (next_turn, 405), (long[:-40] + tokens(9), 320)]:
        with running(model(shape), *flags, "-ub", 37) as server:
            cached, answer = ask(server, prompt)
            assert cached >= least and answer == computed(server, prompt)


@pytest.mark.parametrize(
    "shape, files", [("llama3-8b", 6), pytest.param(RECURRENT, 9, marks=pytest.mark.slow)]
)
def test_a_crowd_gets_its_prompts_back_after_eviction_and_unloading(
    running, model, folder, shape, files
):
    prompts = [tokens(300, salt) for salt in range(4)]
    with running(model(shape), "-c", 384) as server:
        wanted = []
        for prompt in prompts:
            wanted.append(ask(server, prompt)[1])
            # This model is so quick that the next prompt could evict a page before its turn.
            wait_until(lambda: len(pages(folder)) == files * len(wanted))
        assert ask(server, prompts[0])[0] >= 292
        server.ask("/api/generate", keep_alive=0)
        wait_until(lambda: "unloaded" in server.output())
        results = together(lambda prompt: ask(server, prompt), prompts * 3)
        assert [answer for _, answer in results] == wanted * 3
        assert all(cached >= 292 for cached, _ in results)


def test_whatever_changes_the_bits_is_a_miss(once, model, tmp_path):
    path = shutil.copy(model(), tmp_path / "model.gguf")
    short = {"prompt": PROMPT[:70]}
    assert once(path, **short)[0] == 0
    for flags in [
        ["--rope-freq-base", 777],
        ["-ctv", "q8_0"],
        ["--override-kv", "llama.attention.layer_norm_rms_epsilon=float:0.01"],
        ["--device", "cpu:portable"],
    ]:
        assert once(path, *flags, **short)[0] == 0, flags
    assert once(path, "-t", 2, "-c", 512, "-np", 3, "--no-mmap", **short)[0] == 69

    # One bit is edited in place, and the file's time is put back.
    status = path.stat()
    weights = np.memmap(path, np.uint8, "r+")
    weights[-12345] ^= 1
    weights.flush()
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert once(path, **short)[0] == 0


@pytest.mark.slow
def test_pictures_and_adapters(running, seeing):
    def chat(server, picture=seeing.cat, **more):
        url = "data:image/png;base64," + base64.b64encode(picture.read_bytes()).decode()
        parts = [
            {"type": "image_url", "image_url": {"url": url}},
            {"type": "text", "text": "what is it " * 12},
        ]
        body = {"messages": [{"role": "user", "content": parts}], "max_tokens": 4, "logprobs": True}
        reply = server.ask("/v1/chat/completions", **body, temperature=0, ignore_eos=True, **more)
        return reply["timings"]["prompt_n"], reply["choices"][0]["logprobs"]

    with running(seeing.model, "--lora", seeing.adapters[0]) as server:
        length, first = chat(server)
    with running(seeing.model, "--lora", seeing.adapters[0]) as server:
        assert chat(server, seeing.dog)[0] == length > 64
        assert chat(server, lora=[{"id": 0, "scale": 0.5}])[0] == length
        assert chat(server) == (1, first)
    with running(seeing.model, "--lora", seeing.adapters[1]) as server:
        assert chat(server)[0] == length


def test_keys_share_nothing_and_leave_no_trace(running, model, folder):
    def cached(server, key, prompt):
        body = {"prompt": prompt, "n_predict": 1}
        return server.post("/completion", body, headers={"x-api-key": key}).json()["timings"][
            "cache_n"
        ]

    def contents():
        return {page.name: page.read_bytes() for page in pages(folder)}

    keys = ["key-of-ann", "key-of-bob"]
    flags = ["-c", 384, "--api-key", ",".join(keys)]
    with running(model(), *flags) as server:
        cached(server, keys[0], PROMPT[:70])
    alone = contents()
    shutil.rmtree(folder)
    # Bob fills every page of memory first. None of that may be in the slots that Ann leaves unused.
    with running(model(), *flags) as server:
        for salt in range(2):
            cached(server, keys[1], tokens(380, salt))
        cached(server, keys[0], PROMPT[:70])
    assert len(alone) > 1 and alone.items() <= contents().items()
    with running(model(), "--api-key", ",".join(reversed(keys))) as server:
        assert [cached(server, key, PROMPT[:70]) for key in reversed(keys)] == [0, 69]
    for path in [folder, *folder.rglob("*")]:
        assert path.stat().st_mode & 0o077 == 0, path
        assert "key-of" not in path.name and (path.is_dir() or b"key-of" not in path.read_bytes())


def test_a_request_or_a_process_can_do_without(once, model, folder):
    once(model(), "--prompt-cache-ro")
    assert not folder.exists()
    once(model(), cache_prompt=False)
    once(model(), "--prompt-cache-ro")
    assert pages(folder) == []
    once(model())
    assert once(model(), cache_prompt=False)[0] == 0
    assert once(model(), "--prompt-cache-ro")[0] == ALL_BUT_ONE


@pytest.mark.parametrize("damage", ["flipped", "cut", "zeroed", "swapped"])
def test_damage_is_a_miss_and_is_mended(once, model, folder, damage):
    _, wanted = once(model())
    contents = [page.read_bytes() for page in pages(folder)]
    for index, page in enumerate(pages(folder)):
        data = contents[index]
        damaged = {
            "flipped": data[:999] + bytes([data[999] ^ 1]) + data[1000:],
            "cut": data[:-40],
            "zeroed": bytes(len(data)),
            "swapped": contents[index - 1],
        }
        page.write_bytes(damaged[damage])
    assert once(model()) == (0, wanted)
    assert once(model()) == (ALL_BUT_ONE, wanted)


def test_pages_that_are_not_finite_are_not_loaded(running, model, folder, tmp_path):
    def spoil(name, values):
        return values * np.nan if name == "blk.1.attn_k.weight" else values

    broken = harness.rewrite(model(kind="F32"), tmp_path / "nan.gguf", tensor=spoil)
    for _ in range(2):
        with running(broken) as server:
            server.post("/completion", {"prompt": PROMPT, "n_predict": 1})
            assert server.metrics()["suri_computed_tokens_total"] == len(PROMPT)
        assert pages(folder)


def test_a_kill_loses_little_and_harms_nothing(running, build_dir, model, folder):
    command = [build_dir / "suri", "serve", "-t", 1, "--slot-save-path", folder]
    with harness.Server(command, model(RECURRENT)) as server:  # which ends with a kill
        _, wanted = ask(server)
        refusal = server.post("/slots/0?action=save", {"filename": "a.bin"})
        assert refusal.status_code == 501 and "by itself" in refusal.text
        body = {"prompt": tokens(1500), "n_predict": 500, "stream": True, "return_progress": True}
        with server.post("/completion", body, stream=True):
            wait_until(lambda: len(pages(folder)) > 16)
            server.process.kill()
    draft = folder / "suri-prompts/suri.draft"
    draft.write_bytes(b"half a page")
    with running(model(RECURRENT)) as server:
        wait_until(lambda: not draft.exists())
        cached, answer = ask(server)
        assert cached >= len(PROMPT) - 8 and answer == wanted


def test_processes_share_one_limit_and_the_least_recently_used_goes(running, once, model, folder):
    used, unused, third, fourth = (tokens(257, salt) for salt in range(4))
    once(model(), prompt=used)
    limit = size(folder) * 7 // 2
    flags = ["--cache-dir-limit", limit]
    once(model(), *flags, prompt=unused)
    assert once(model(), *flags, prompt=used)[0] == 256
    strangers = [folder / "a.page", folder / f"suri-prompts/{'0' * 40}-{'0' * 8}.page"]
    for path in strangers:
        path.write_bytes(b"mine")
        os.utime(path, (0, 0))
    with running(model(), *flags) as one, running(model(), *flags, "--rope-freq-base", 9) as other:
        together(lambda pair: ask(*pair), [(one, third), (other, fourth)])
    assert limit * 3 // 4 < size(folder) <= limit + len(b"mine")
    assert all(path.read_bytes() == b"mine" for path in strangers)
    assert once(model(), "--prompt-cache-ro", prompt=used)[0] == 256
    assert once(model(), "--prompt-cache-ro", prompt=unused)[0] < 256

    # A prompt that is larger than the limit keeps its start.
    small = ["--cache-dir-limit", f"{limit // 3 >> 10}K"]
    once(model(), *small, prompt=tokens(900))
    assert 256 <= once(model(), *small, prompt=tokens(900))[0] < 600


def test_a_folder_that_takes_nothing_only_warns(running, once, model, folder):
    folder.write_text("a file")
    with running(model()) as server:
        _, wanted = ask(server)
        assert "prompts will not be kept" in server.output()
    folder.unlink()
    with running(model()) as server:
        # Root may write anywhere, so a limit on a file's size stands in for a full disk.
        _, most = resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE)
        resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, (30_000, most))
        assert ask(server) == (0, wanted)
        wait_until(lambda: "prompts cannot be saved" in server.output())
        resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, (most, most))
        assert ask(server) == (ALL_BUT_ONE, wanted)
    assert once(model()) == (ALL_BUT_ONE, wanted)


def test_llama_cpps_flag_leaves_its_file_alone(suri, model, tmp_path):
    session = tmp_path / "session.bin"
    session.write_text("llama.cpp's")
    flags = ["--prompt-cache", session, "--prompt-cache-all", "-n", 4, "--temp", 0, "-t", 1]
    first = suri("run", model(), "-p", "1" * 200, *flags).stdout
    written = [(page, page.stat().st_ino) for page in pages(tmp_path / "session.bin.suri")]
    assert len(written) >= 3 and session.read_text() == "llama.cpp's"
    assert suri("run", model(), "-p", "1" * 200, *flags).stdout == first
    assert all(page.stat().st_ino == inode for page, inode in written)
