"""Whole models on the best device of each kind, against the CPU. Without a GPU those are lavapipe,
the CUDA emulator and PoCL."""

import re

import numpy as np
import pytest

from harness import rewrite, sentence, together, tokens

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module", params=["vulkan", "cuda", "opencl"])
def gpu(request, suri, build_dir, tmp_path_factory):
    """The flags that choose the device."""

    def is_there():
        rows = suri("devices").stdout.splitlines()
        return any(row.startswith(request.param) and "cannot be used" not in row for row in rows)

    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SURI_CACHE", str(tmp_path_factory.mktemp("pipelines")))
        if request.param == "cuda" and not is_there():
            patch.setenv("LD_LIBRARY_PATH", str(build_dir / "cuda_emulator"))
            patch.setenv("CUDA_EMULATOR_RACES", "0")
        if not is_there():
            pytest.skip(f"there is no {request.param} device")
        yield ["--device", request.param]


def layers_by_device(text):
    rows = re.findall(r"(vulkan|cuda|opencl|cpu).*: (\d+) layers?, ", text)
    # The CPU has no row if it holds nothing.
    return {"cpu": 0} | {"cpu" if kind == "cpu" else "gpu": int(count) for kind, count in rows}


def assert_like_the_cpu(serve, server, path):
    """After a prompt that crosses a page, and after one more token on top of the cache."""
    cpu, prompt = serve(path, "--device", "cpu"), tokens(71)
    for end in (70, 71):
        got, wanted = server.logprobs(prompt[:end], 1531), cpu.logprobs(prompt[:end], 1531)
        got, wanted = np.array([(got[token], wanted[token]) for token in wanted]).T
        assert (got - wanted).std() < 0.1 * wanted.std()


@pytest.mark.parametrize(
    "shape, flags, layers",
    [
        ("llama3-8b", "", {"gpu": 2, "cpu": 0}),
        ("llama3-8b", "-ngl 2", {"gpu": 1, "cpu": 1}),
        ("qwen3-30b-a3b", "--cpu-moe", {"gpu": 4, "cpu": 0}),
    ],
)
def test_a_placement_agrees_with_the_cpu(gpu, serve, model, shape, flags, layers):
    # Every expert is used: on any device, rounding would change one token in ten's choice of them.
    experts = {"experts": 3, "experts_used": 3} if "moe" in flags else {}
    path = model(shape, "Q8_0", layers=sum(layers.values()), **experts)
    server = serve(path, *gpu, *flags.split())
    assert layers_by_device(server.output()) == layers
    assert (" + cpu" in server.output()) == bool(flags)
    assert_like_the_cpu(serve, server, path)


@pytest.mark.parametrize("kind", ["TQ1_0", "Q1_0", "NVFP4", "F8_E4M3"])
def test_low_bit_and_scaled_types_pass_the_probe_and_the_check(gpu, suri, model, kind):
    done = suri("check", model("qwen3-30b-a3b", kind, layers=1), *gpu)
    assert f"checking 1 of 1 layers on {gpu[1]}" in done.stderr
    assert "operations agree" in done.stdout


@pytest.fixture
def divided(gpu, model):
    """A model and flags that leave one whole layer on the CPU, and the other's experts."""
    path = model("qwen3-30b-a3b", "Q8_0", width=64, ffn=32, heads=2, kv_heads=1, experts=2)
    return [path, *gpu, "-ngl", 2, "--cpu-moe", "-c", 256]


def test_only_long_steps_ferry_the_cpus_weights(divided, serve, monkeypatch):
    monkeypatch.setenv("SURI_FERRY_ROWS", "32")
    ferrying, plain = serve(*divided), serve(*divided, "--no-op-offload")
    assert "32 tokens or more" in ferrying.output() and "ferried" not in plain.output()
    for length in (31, 32):
        got, wanted = (server.logprobs(tokens(length, length), 5) for server in (ferrying, plain))
        assert (got == wanted) == (length < 32)
    assert_like_the_cpu(serve, ferrying, divided[0])


@pytest.mark.parametrize("gpu", ["opencl"], indirect=True)  # the quickest to load
def test_prompts_on_disk_are_kept_apart_by_what_was_ferried(divided, serve, monkeypatch, tmp_path):
    def is_cached(rows):
        monkeypatch.setenv("SURI_FERRY_ROWS", str(rows))
        server = serve(*divided, "--cache-dir", tmp_path)
        reply = server.complete(tokens(66), 1)
        server.stop()
        return reply["timings"]["cache_n"] > 0

    assert [is_cached(rows) for rows in (32, 32, 100)] == [False, True, False]


def test_a_limit_moves_layers_and_a_full_context_still_runs(gpu, suri, serve, model):
    path = model("llama3-8b", "Q8_0", layers=6)
    flags = [*gpu, "-c", 256]
    mib = float(
        re.search(rf"{gpu[1]}.* layers, ([\d.]+) MiB", suri("info", path, *flags).stdout)[1]
    )
    flags += ["--vram-limit", f"{mib - 2}M"]
    server = serve(path, *flags)
    assert 0 < layers_by_device(server.output())["gpu"] < 6
    assert "the others run on the CPU" in server.output()
    assert len(server.complete(tokens(250), 5)["tokens"]) == 5
    refused = suri("info", path, *flags, "-ngl", "all", check=False)
    assert refused.returncode == 1 and re.search(r"--vram-limit allows .*-ngl \d", refused.stderr)


def test_check_follows_a_split(gpu, suri, model):
    done = suri("check", model("llama3-8b", "Q8_0"), *gpu, "-ngl", 2)
    assert (
        f"checking 1 of 2 layers on {gpu[1]}" in done.stderr and "operations agree" in done.stdout
    )


@pytest.mark.parametrize("layers", ["all", 2])
def test_an_encoder_takes_the_largest_batch_settings(gpu, serve, model, layers):
    path = model("arctic-embed-l", "Q8_0")
    server = serve(path, *gpu, "-ngl", layers, "-ub", 8192, "-b", 8192, "-c", 8192)
    texts = [sentence(150), sentence(5)]
    cosines = (server.embed(*texts) * serve(path, "--device", "cpu").embed(*texts)).sum(axis=1)
    assert cosines.min() > 0.999


def test_deterministic_answers_do_not_depend_on_other_clients(gpu, serve, model):
    server = serve(model("llama3-8b", "Q8_0"), *gpu, "--deterministic")

    def answer(length):
        reply = server.complete(tokens(length), 6, n_probs=3, cache_prompt=False)
        return reply["completion_probabilities"]

    lengths = [1, 7, 30, 66]
    assert together(answer, lengths) == [answer(length) for length in lengths]


def test_the_probe_does_not_blame_the_device_for_a_damaged_file(gpu, serve, model, tmp_path):
    def damage(name, values):
        return values * np.float32("nan") if "blk.0" in name and values.ndim > 1 else values

    path = rewrite(model("llama3-8b", "Q8_0"), tmp_path / "nan.gguf", tensor=damage)
    assert layers_by_device(serve(path, *gpu).output())["gpu"] == 2
