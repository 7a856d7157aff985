"""Whole models on the best Vulkan device, which in CI is lavapipe, against the CPU."""

import re

import numpy as np
import pytest

from harness import rewrite, sentence, together, tokens

pytestmark = pytest.mark.slow
VULKAN = ["--device", "vulkan"]


@pytest.fixture(scope="module", autouse=True)
def vulkan(suri, tmp_path_factory):
    rows = suri("devices").stdout.splitlines()
    if not any(row.startswith("vulkan:") and "cannot be used" not in row for row in rows):
        pytest.skip("there is no Vulkan device; install mesa-vulkan-drivers")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SURI_CACHE", str(tmp_path_factory.mktemp("pipelines")))
        yield


def layers_by_device(text):
    return {kind: int(n) for kind, n in re.findall(r"(vulkan|cpu).*: (\d+) layers?, ", text)}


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
        ("llama3-8b", "", {"vulkan": 2, "cpu": 0}),
        ("llama3-8b", "-ngl 2", {"vulkan": 1, "cpu": 1}),
        ("qwen3-30b-a3b", "--cpu-moe", {"vulkan": 4, "cpu": 0}),
    ],
)
def test_a_placement_agrees_with_the_cpu(serve, model, shape, flags, layers):
    path = model(shape, "Q8_0", layers=sum(layers.values()))
    server = serve(path, *VULKAN, *flags.split())
    assert layers_by_device(server.output()) == layers
    assert (" + cpu" in server.output()) == bool(flags)
    assert_like_the_cpu(serve, server, path)


def test_a_limit_moves_layers_and_a_full_context_still_runs(suri, serve, model):
    path = model("llama3-8b", "Q8_0", layers=6)
    flags = [*VULKAN, "-c", 256]
    mib = float(re.search(r"vulkan.* layers, ([\d.]+) MiB", suri("info", path, *flags).stdout)[1])
    flags += ["--vram-limit", f"{mib - 2}M"]
    server = serve(path, *flags)
    assert 0 < layers_by_device(server.output())["vulkan"] < 6
    assert "the others run on the CPU" in server.output()
    assert len(server.complete(tokens(250), 5)["tokens"]) == 5
    refused = suri("info", path, *flags, "-ngl", "all", check=False)
    assert refused.returncode == 1 and re.search(r"--vram-limit allows .*-ngl \d", refused.stderr)


def test_check_follows_a_split(suri, model):
    done = suri("check", model("llama3-8b", "Q8_0"), *VULKAN, "-ngl", 2)
    assert "checking 1 of 2 layers on vulkan" in done.stderr and "operations agree" in done.stdout


@pytest.mark.parametrize("layers", ["all", 2])
def test_an_encoder_takes_the_largest_batch_settings(serve, model, layers):
    path = model("arctic-embed-l", "Q8_0")
    server = serve(path, *VULKAN, "-ngl", layers, "-ub", 8192, "-b", 8192, "-c", 8192)
    texts = [sentence(150), sentence(5)]
    cosines = (server.embed(*texts) * serve(path, "--device", "cpu").embed(*texts)).sum(axis=1)
    assert cosines.min() > 0.999


def test_deterministic_answers_do_not_depend_on_other_clients(serve, model):
    server = serve(model("llama3-8b", "Q8_0"), *VULKAN, "--deterministic")

    def answer(length):
        reply = server.complete(tokens(length), 6, n_probs=3, cache_prompt=False)
        return reply["completion_probabilities"]

    lengths = [1, 7, 30, 66]
    assert together(answer, lengths) == [answer(length) for length in lengths]


def test_the_probe_does_not_blame_the_device_for_a_damaged_file(serve, model, tmp_path):
    def damage(name, values):
        return values * np.float32("nan") if "blk.0" in name and values.ndim > 1 else values

    path = rewrite(model("llama3-8b", "Q8_0"), tmp_path / "nan.gguf", tensor=damage)
    assert layers_by_device(serve(path, *VULKAN).output())["vulkan"] == 2
