"""A model over several GPUs: emulated CUDA devices, and lavapipe beside them."""

import re

import numpy as np
import pytest

from harness import together, tokens, wait_until

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def faults(cuda_emulator, monkeypatch, tmp_path):
    """The file that tells the emulator, which has three cards, what to get wrong."""
    monkeypatch.setenv("CUDA_EMULATOR_DEVICES", "sm_86,sm_86,sm_86")
    monkeypatch.setenv("CUDA_EMULATOR_RACES", "0")
    monkeypatch.setenv("CUDA_EMULATOR_FAULTS", str(tmp_path / "faults"))
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0,1,2")  # which keeps out the machine's own GPUs
    return tmp_path / "faults"


def layers_on_gpus(text):
    return {name: int(count) for name, count in re.findall(r"(\w+:\d) .*: (\d+) layers?, ", text)}


@pytest.fixture
def deep(model):
    return model("llama3-8b", "Q8_0", layers=8)


@pytest.fixture
def tight(suri, deep):
    """The flags under which one card is a little too small for `deep`."""
    whole = suri("info", deep, "-c", 256).stdout
    mib = float(re.search(r"cuda:0.* layers, ([\d.]+) MiB", whole)[1])
    return ["-c", 256, "--vram-limit", f"{mib - 2}M"]


def test_a_model_spreads_only_if_it_must(suri, deep, tight, faults):
    assert layers_on_gpus(suri("info", deep, *tight).stdout) == {
        "cuda:0": 2,  # and the output matrix
        "cuda:1": 3,
        "cuda:2": 3,
    }
    alone = layers_on_gpus(suri("info", deep, *tight, "-sm", "none").stdout)
    assert list(alone) == ["cuda:0"] and alone["cuda:0"] < 8
    # Opening a busy card shows in a warning.
    faults.write_text("busy=1")
    done = suri("info", deep)
    assert layers_on_gpus(done.stdout) == {"cuda:0": 8} and done.stderr == ""
    done = suri("info", deep, *tight, "-ngl", 99)
    assert layers_on_gpus(done.stdout) == {"cuda:0": 4, "cuda:2": 4}
    assert "going on without cuda:1" in done.stderr


@pytest.mark.parametrize(
    "flags, layers",
    [
        ("--device CUDA2,cuda:0", {"cuda:2": 4, "cuda:0": 4}),
        ("-ts 2,0,1", {"cuda:0": 5, "cuda:2": 3}),
        ("-ts 2/1 -ngl 6", {"cuda:0": 3, "cuda:1": 2}),
        ("-ts 2,1 -mg 1", {"cuda:1": 2, "cuda:0": 6}),
        ("-ts 0,0", {"cuda:0": 8}),
        ("--device cuda -mg 2", {"cuda:2": 8}),
        ("--device cuda:2,cuda:1 -sm none -mg 1 -ts 1,1", {"cuda:1": 8}),
        ("--tensor_split 0 0.5 1", {"cuda:1": 2, "cuda:2": 6}),
        ("--maingpu 1", {"cuda:1": 8}),
    ],
)
def test_flags_place_layers(suri, deep, flags, layers):
    done = suri("info", deep, *flags.split())
    assert list(layers_on_gpus(done.stdout).items()) == list(layers.items()) and done.stderr == ""


def test_variables_place_layers(suri, deep):
    def placed(**variables):
        return layers_on_gpus(suri("info", deep, env=variables).stdout)

    assert placed(LLAMA_ARG_TENSOR_SPLIT="0,1,2") == {"cuda:1": 2, "cuda:2": 6}
    one = {"LLAMA_ARG_SPLIT_MODE": "none", "LLAMA_ARG_MAIN_GPU": "2", "SURI_TENSOR_SPLIT": "1,1"}
    assert placed(**one) == {"cuda:2": 8}


def test_flags_for_a_larger_machine_warn(suri, deep):
    done = suri("info", deep, "-ts", "0,0,0,1", "-mg", 3)
    assert layers_on_gpus(done.stdout) == {"cuda:0": 8}
    assert "-mg 3 is ignored" in done.stderr and "-ts has shares for 4 GPUs" in done.stderr


@pytest.mark.parametrize(
    "flags, cause",
    [
        ("-sm row", 'split mode "row" is not supported'),
        ("--usecuda rowsplit", "leave out rowsplit"),
        ("-ts 1,-1", "not negative"),
        ("-ts 1,nan", "not negative"),
        ("--device cuda,CUDA0", "cuda:0 and cuda:0 are the same GPU"),
        ("--usecuda mmq 1 1", "cuda:1 and cuda:1 are the same GPU"),
        ("--device cuda:0,cuda:3", "there is no device cuda:3"),
        ("--device cuda:0,", 'there is no device ""'),
        ("--device cuda:0,cpu", "takes only GPUs"),
    ],
)
def test_what_cannot_be_done_is_named(suri, deep, flags, cause):
    done = suri("run", deep, "-p", "a", *flags.split(), check=False)
    assert done.returncode in (1, 2) and cause in done.stderr


@pytest.mark.parametrize("devices", ["cuda:0,cuda:1", "vulkan,cuda", "vulkan,opencl"])
def test_check_follows_a_split_over_two_gpus_and_the_cpu(suri, model, devices, tmp_path):
    for kind in {"vulkan", "opencl"} & set(devices.split(",")):
        if f"{kind}:0" not in suri("devices").stdout:
            pytest.skip(f"there is no {kind} device")
    flags = ["--device", devices, "-ngl", 3, "-ts", "2,1"]
    path = model("llama3-8b", "Q8_0", layers=3, ffn=256)
    done = suri("check", path, *flags, env={"SURI_CACHE": str(tmp_path)})
    for device in [*devices.split(","), "cpu"]:
        assert f"checking 1 of 3 layers on {device}" in done.stderr
    assert "operations agree" in done.stdout


def test_check_never_passes_a_named_gpu_that_it_has_not_run(suri, deep):
    done = suri("check", deep, "--device", "cuda:0,cuda:1", "-ts", "99,1", check=False)
    assert done.returncode == 1 and re.search("cuda:1 .* gets no part", done.stderr)


def test_a_prompt_in_pieces_has_the_bits_of_one_card(serve, model):
    path = model("llama3-8b", "Q8_0", ffn=256)
    flags = ["--deterministic", "-ub", 32, "-np", 2, "-c", 256]
    one, two = serve(path, *flags), serve(path, *flags, "-ts", "1,1")
    assert layers_on_gpus(two.output()) == {"cuda:0": 1, "cuda:1": 1}

    def answers(server):
        def answer(length):
            reply = server.complete(tokens(length, length), 3, n_probs=5, temperature=1, seed=1)
            return reply["completion_probabilities"]

        return together(answer, [70, 9])

    assert answers(two) == answers(one)
    assert np.array_equal(two.embed("a " * 50), one.embed("a " * 50))
    steps = [server.metrics()["llamacpp:n_decode_total"] for server in (one, two)]
    assert steps[1] < steps[0]


def test_a_second_model_is_not_offered_what_the_first_will_grow_into(
    suri, serve, model, monkeypatch
):
    shape = {"layers": 2, "ffn": 256, "context": 32768}
    paths = [model("llama3-8b", kind, **shape) for kind in ("Q8_0", "Q4_0")]
    mib = float(re.search(r"cuda:0.* layers, ([\d.]+) MiB", suri("info", paths[0]).stdout)[1])
    monkeypatch.setenv("CUDA_EMULATOR_MEMORY_MIB", str(int((256 + mib) / 0.9) + 3))
    server = serve(paths[0], "-m", paths[1], "-c", 0)
    for path in paths:
        server.complete(tokens(3), 1, model=path.stem)
    assert list(layers_on_gpus(server.output())) == ["cuda:0", "cuda:1"]
    assert "unloaded" not in server.output()


def test_a_second_model_takes_a_free_card_and_health_outlasts_a_faulted_one(
    suri, serve, model, faults, monkeypatch
):
    paths = [model("llama3-8b", kind, layers=1, ffn=256) for kind in ("Q8_0", "Q4_0")]
    flags = ["-c", 65536]
    whole = suri("info", paths[0], *flags).stdout
    mib = float(re.search(r"cuda:0.* layer, ([\d.]+) MiB", whole)[1])
    # Room for one model, beside the reserve and the margin.
    monkeypatch.setenv("CUDA_EMULATOR_MEMORY_MIB", str(int((256 + 1.5 * mib) / 0.9)))
    server = serve(paths[0], "-m", paths[1], *flags)
    for path in paths:
        server.complete(tokens(3), 1, model=path.stem)
    assert list(layers_on_gpus(server.output())) == ["cuda:0", "cuda:1"]
    assert "unloaded" not in server.output()

    faults.write_text("launch=1")
    assert (
        server.post("/completion", {"prompt": tokens(4), "model": paths[0].stem}).status_code == 500
    )
    for path in paths:
        server.post("/api/generate", {"model": path.stem, "keep_alive": 0})
    wait_until(lambda: server.output().count("unloaded") == 2)
    health = server.get("/health")
    assert health.status_code == 503 and "until this program is restarted" in health.text
