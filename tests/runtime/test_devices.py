"""Choosing a device and capping memory, on a machine that needs no GPU."""

import json
import re
from pathlib import Path

import pytest

from harness import tokens

NO_DRIVER = {"VK_ICD_FILENAMES": "/nonexistent", "VK_DRIVER_FILES": "/nonexistent"}
NO_DRIVER |= {"CUDA_VISIBLE_DEVICES": "", "OCL_ICD_VENDORS": "/nonexistent"}


def test_the_list_has_one_default_and_it_is_never_software(suri):
    rows = suri("devices").stdout.splitlines()[1:]
    assert re.match(r"cpu +[\d.]+ .iB +[\d.]+ .iB +cpu .* cores?", rows[0])
    (default,) = [row for row in rows if "[default]" in row]
    assert "software" not in default
    assert len(suri("devices", env=NO_DRIVER).stdout.splitlines()) == 2


@pytest.mark.parametrize(
    "flags",
    [
        "-ngl 999 --cpu-moe --vram-limit 1K --deterministic",
        "--gpulayers ALL -ncmoe 3 --device Auto",
        "-ngl 99999999999999999999 --vram-limit 0",
        "-ngl 16,32",
    ],
)
def test_gpu_flags_change_nothing_without_a_gpu(suri, model, flags):
    plan = suri("info", model(), *flags.split(), env=NO_DRIVER).stdout
    assert re.search(r"Devices\n  cpu .*: 2 layers, .*\n$", plan)


@pytest.mark.parametrize("flags", ["--device CPU", "-ngl 0", "--device Vulkan7 -ngl 0", ""])
def test_the_cpu_needs_no_driver(suri, model, flags):
    if not flags and any(re.match("dri|nv|dxg|mali|kgsl", f.name) for f in Path("/dev").iterdir()):
        pytest.skip("this machine may have a GPU, which auto has to ask about")
    libraries = suri("info", model(), *flags.split(), env={"LD_DEBUG": "files"}).stderr
    assert "libc.so" in libraries and not re.search("libvulkan|libOpenCL", libraries)
    # auto does look for NVIDIA's driver, which only machines with such a GPU have.
    assert not flags or "libcuda" not in libraries


@pytest.mark.parametrize(
    "device, cause",
    [
        ("cuda", "NVIDIA's driver|CUDA"),
        ("CUDA0", "NVIDIA's driver|CUDA"),
        ("Vulkan0,Vulkan1", "Vulkan"),
        ("vulkan:", "there is no device"),
        ("cpu:1", "there is no device"),
        ("cpu:", "there is no device"),
        ("cpu:sse2", 'no device "cpu:sse2" on this processor, which has .*cpu:portable'),
        ("vulkan", "Vulkan"),
        ("opencl", "OpenCL"),
    ],
)
def test_a_device_that_is_not_there_is_named(suri, model, device, cause):
    done = suri("info", model(), "--device", device, env=NO_DRIVER, check=False)
    assert done.returncode == 1 and re.search(cause, done.stderr)


def test_every_instruction_set_can_be_forced_and_gives_the_same_vectors(suri, model):
    refusal = suri("info", model(), "--device", "cpu:other", check=False).stderr
    names = re.findall(r"cpu:([\w-]+)", refusal.split("which has")[1])
    assert f"cpu ({names[0]})" in suri("devices").stdout
    vectors = set()
    for name in names:
        flags = [model("nomic-embed", "Q8_0"), "--device", f"CPU:{name.lower()}"]
        assert f"cpu ({name})" in suri("info", *flags).stdout
        vectors.add(suri("embed", *flags, input="the same on every processor").stdout)
    assert len(vectors) == 1 and len(json.loads(vectors.pop())) > 1


def test_sizes_have_units(suri, model):
    for size in ["1.5G", "1536m", "1.5 GiB", "1572864KB", "1610612736"]:
        plan = suri("info", model(), "--device", "cpu", "--ram-limit", size).stdout
        assert "of 1.50 GiB free" in plan
    for size in ["8", "G", "-1G", "nanG", "1e30T", "8Gs", ""]:
        done = suri("info", model(), "--ram-limit", size, check=False)
        assert done.returncode == 2 and "such as 8G" in done.stderr


def test_a_model_larger_than_memory_gives_the_same_answer_from_the_file(suri, serve, model):
    path = model("llama3-8b", "Q8_0", layers=8, ffn=2048)
    flags = ["--device", "cpu", "-c", 256, "-t", 1]
    whole, streamed = serve(path, *flags), serve(path, *flags, "--ram-limit", "14M")
    assert "read from the file" in streamed.output() and "warning" not in whole.output()
    assert streamed.logprobs(tokens(20), 10) == whole.logprobs(tokens(20), 10)
    for flag in ["--no-mmap", "--mlock"]:
        done = suri("info", path, *flags, "--ram-limit", "14M", flag, check=False)
        assert done.returncode == 1 and "--ram-limit allows 14.00 MiB" in done.stderr
