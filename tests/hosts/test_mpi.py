"""A model spread over the ranks of an MPI job, under both kinds of launcher."""

import json
import os
import re
import shutil
import signal
import subprocess
from pathlib import Path

import numpy as np
import pytest

from harness import Server, sentence, together, tokens, wait_until

# The MPI libraries leak, and replace the allocator's hooks.
pytestmark = pytest.mark.slow

LAUNCHERS = {
    "mpich": ["mpiexec.mpich"],
    "openmpi": ["mpiexec.openmpi", "--oversubscribe", "--allow-run-as-root", "--bind-to", "none"],
}
PROMPTS = [tokens(300), tokens(90), [*tokens(300)[:200], *tokens(9)], tokens(5), tokens(411)]


@pytest.fixture
def job(build_dir):
    """job(ranks, model, *flags) -> a server, to use in a `with`."""

    def start(ranks, path, *flags, launcher="mpich"):
        command = [*LAUNCHERS[launcher], "-n", ranks, build_dir / "suri", "serve", "--mpi"]
        return Server(command, path, "--device", "cpu", *flags)

    return start


@pytest.fixture
def run_ranks(build_dir):
    """run_ranks(words, words...) -> the finished job, with one list of words for each rank."""

    def run(*ranks):
        words = [w for own in ranks for w in (":", "-n", 1, build_dir / "suri", *own, "--mpi")]
        return subprocess.run(
            ["mpiexec.mpich", *map(str, words[1:])],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=120,
        )

    return run


def trace(server, prompt):
    reply = server.complete(prompt, 24, n_probs=3)
    return [(step["id"], step["logprob"]) for step in reply["completion_probabilities"]]


def layers_by_rank(log):
    found = re.findall(r"^ +(?:rank (\d+) on .*: )?cpu .*: (\d+) layer", log, re.MULTILINE)
    return {int(rank or 0): int(layers) for rank, layers in found}


def rank_processes(server):
    """The process of each rank, by rank."""
    found = {}
    for folder in Path("/proc").glob("[0-9]*"):
        try:
            words = (folder / "cmdline").read_text().split("\0")
            rank = re.search(rb"\0PMI_RANK=(\d+)", (folder / "environ").read_bytes())
        except (OSError, UnicodeDecodeError):
            continue
        if rank and words[0].endswith("suri") and str(server.port) in words:
            found[int(rank[1])] = int(folder.name)
    return found


def ask(path, *flags):
    return ["run", path, "-p", "hello", "-n", 12, "--temp", 0, "-no-cnv", "--device", "cpu", *flags]


@pytest.mark.parametrize(
    ("launcher", "ranks", "shape"),
    [
        ("mpich", 2, "llama3-8b"),
        ("openmpi", 3, "gemma3-4b"),
        ("mpich", 3, "qwen3.6-35b-a3b"),
        ("openmpi", 2, "gemma4-e4b"),
    ],
)
def test_ranks_give_the_bits_of_one_process(job, serve, model, launcher, ranks, shape):
    path = model(shape, layers=8) if shape == "llama3-8b" else model(shape)
    alone = serve(path, "--device", "cpu")
    wanted = [trace(alone, prompt) for prompt in PROMPTS]
    with job(ranks, path, launcher=launcher) as server:
        assert together(lambda prompt: trace(server, prompt), PROMPTS) == wanted
        assert [trace(server, prompt) for prompt in PROMPTS[:3]] == wanted[:3]
        assert len(layers_by_rank(server.output())) == ranks, server.output()


def test_an_encoder_gives_the_bits_of_one_process(job, serve, model):
    path = model("nomic-embed", "Q8_0")
    texts = [sentence(count) for count in (5, 90, 200)]
    with job(2, path) as server:
        assert np.array_equal(server.embed(*texts), serve(path, "--device", "cpu").embed(*texts))
        assert min(layers_by_rank(server.output()).values()) > 0


def test_pages_of_every_rank_go_to_the_disk_and_back(job, model, tmp_path):
    path, replies = model(layers=8), []
    for _ in range(2):
        with job(2, path, "--cache-dir", tmp_path) as server:
            replies.append(server.complete(PROMPTS[0], 8, n_probs=3))
            server.stop(signal.SIGINT)
    assert [reply["timings"]["prompt_n"] for reply in replies] == [300, 1]
    assert replies[0]["completion_probabilities"] == replies[1]["completion_probabilities"]


def test_a_model_runs_that_no_rank_has_room_for(suri, run_ranks, model):
    path = model(layers=24)
    mebibytes = path.stat().st_size >> 20
    flags = ("-c", 256, "-ub", 16, "--no-mmap")

    def limit(share):
        return ask(path, *flags, "--ram-limit", f"{int(mebibytes * share)}M")

    assert "--ram-limit allows" in suri(*limit(1.1), check=False).stderr
    done = run_ranks(limit(1.1), limit(0.4), limit(1.1))
    assert (done.returncode, done.stdout) == (0, suri(*ask(path, *flags)).stdout), done.stderr
    layers = layers_by_rank(done.stderr)
    assert 0 < layers[1] < min(layers[0], layers[2])

    refused = run_ranks(limit(0.5), limit(0.5))
    assert refused.returncode == 1
    assert re.search("the part for .* --ram-limit allows .* add a rank", refused.stderr)


def test_a_gpu_on_another_rank_is_filled_first(suri, run_ranks, model, cuda_emulator, monkeypatch):
    monkeypatch.setenv("CUDA_EMULATOR_RACES", "0")
    path = model(kind="Q8_0", layers=2)
    done = run_ranks(ask(path, "-ngl", 2), ask(path, "--device", "cuda"))
    assert done.returncode == 0, done.stderr
    assert re.search(r"rank 1 on .*: cuda:0 .*: 1 layer,", done.stderr)
    assert done.stdout == suri(*ask(path, "--device", "cuda", "-ngl", 2)).stdout


def test_bench(run_ranks, model):
    words = ["bench", model(), "-p", 64, "-n", 4, "--streams", 4, "-r", 1, "-t", 1, "-o", "json"]
    done = run_ranks(words, words)
    assert done.returncode == 0, done.stderr
    assert len(json.loads(done.stdout)) == 2
    assert "rank 1" in done.stdout


def test_a_copy_may_lie_elsewhere_but_not_differ_by_a_bit(run_ranks, model, tmp_path):
    path, copy = model(), tmp_path / "copy.gguf"
    shutil.copy(path, copy)
    assert run_ranks(ask(path), ask(copy)).returncode == 0
    data = bytearray(path.read_bytes())
    data[-100] ^= 1
    copy.write_bytes(data)
    done = run_ranks(ask(path), ask(path), ask(copy))
    assert (done.returncode, done.stdout) == (1, "")
    assert re.search(r"rank 2 on .*copy\.gguf, differs from rank 0's", done.stderr)


def test_a_rank_that_cannot_do_as_rank_0_does_is_named(run_ranks, model, tmp_path):
    for other, cause in [
        (ask(model(), "--rope-freq-base", 77), "the same flags"),
        (ask(tmp_path / "missing.gguf"), "missing.gguf"),
    ]:
        done = run_ranks(ask(model()), other)
        assert (done.returncode, done.stdout) == (1, "")
        assert re.search(f"suri: error: rank 1 on .*{cause}", done.stderr), done.stderr


def test_what_a_job_cannot_do_is_refused_by_name(suri, run_ranks, model):
    assert "needs a launcher" in suri(*ask(model()), "--mpi", check=False).stderr
    # One MPI's launcher leaves another's library alone in a job of its own.
    lost = suri(*ask(model()), "--mpi", check=False, env={"PMIX_RANK": 0})
    assert "only one rank" in lost.stderr
    assert "one model" in suri("serve", "--mpi", check=False).stderr
    for flag in (["--cpu-moe"], ["-ts", "1,1"]):
        done = run_ranks(*[ask(model(), *flag)] * 2)
        assert done.returncode == 1
        assert flag[0] in done.stderr


@pytest.mark.parametrize("loss", [signal.SIGKILL, signal.SIGSTOP])
def test_a_lost_rank_ends_the_job_and_no_reply_is_finished(job, model, loss):
    with job(3, model(layers=8)) as server:
        ranks = rank_processes(server)
        body = {"prompt": tokens(5), "n_predict": 2000, "ignore_eos": True, "stream": True}
        lines = server.post("/completion", body, stream=True).iter_lines()
        next(lines)
        os.kill(ranks[2], loss)
        assert server.process.wait(30) != 0
        with pytest.raises(OSError):  # noqa: PT011 (the connection ends in mid-reply)
            list(lines)
        wait_until(lambda: not rank_processes(server))
        said = "rank 2 on .* was lost" if loss == signal.SIGSTOP else "Killed|was lost"
        assert re.search(said, server.output()), server.output()
