"""What is found out at a first load, and remembered. No test depends on which choice is faster."""

import platform
import re
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow


@pytest.fixture
def small(model):
    return model("llama3-8b", "Q8_0", layers=1, ffn=256)


def test_the_list_and_the_plan_agree_on_an_integrated_gpu(suri, small, cuda_emulator, tmp_path):
    env = {"CUDA_EMULATOR_INTEGRATED": 1, "CUDA_EMULATOR_RACES": 0, "SURI_CACHE": tmp_path}
    # Nothing is timed for a named device or stated layers.
    for flags in (["--device", "cuda"], ["-ngl", 9]):
        assert "cuda:0" in suri("info", small, *flags, env=env).stdout
    assert "cuda:0" not in suri("info", small, "--deterministic", env=env).stdout
    assert not (tmp_path / "devices").exists()

    listed = suri("devices", env=env)
    assert re.search(r"cuda:0 .* times as long as the CPU.*--device \S+ overrides", listed.stderr)
    (default,) = re.findall(r"(\S+) .*\[default\]", listed.stdout)
    # With every launch failing, a second timing would show.
    planned = suri("info", small, env=env | {"CUDA_EMULATOR_FAULTS": "launch=1"})
    assert f"Devices\n  {default} " in planned.stdout and "warning" not in planned.stderr


def test_matrices_are_timed_unless_they_are_stated(suri, small, tmp_path):
    lavapipe = Path(__file__).parents[2] / ".venv/lavapipe"
    driver = lavapipe / f"share/vulkan/icd.d/lvp_icd.{platform.machine()}.json"
    env = {"VK_ICD_FILENAMES": driver, "LD_LIBRARY_PATH": lavapipe / "lib", "SURI_CACHE": tmp_path}
    if "vulkan:0" not in suri("devices", env=env).stdout:
        pytest.skip("there is no software driver with cooperative matrices")

    def plan(*flags, **variables):
        done = suri("info", small, "--device", "vulkan", *flags, env=env | variables)
        return "cooperative matrices" in done.stdout, done.stderr

    assert plan(SURI_GPU_WITH="matrices") == (True, "")
    assert plan(SURI_GPU_WITHOUT="matrices") == plan("--deterministic") == (False, "")
    assert not (tmp_path / "devices").exists()
    chosen, log = plan()
    assert ("so it uses them" if chosen else "so it does not use them") in log
    assert plan() == (chosen, "" if chosen else log)
    assert plan(SURI_GPU_WITH="matrices")[0]


def test_a_model_is_compared_with_the_cpu_once(suri, small, tmp_path):
    def log(*flags):
        flags = ["--device", "opencl", "-p", "a", "-n", 1, *flags]
        return suri("run", small, *flags, env={"SURI_CACHE": tmp_path}).stderr

    if "opencl:0" not in suri("devices").stdout:
        pytest.skip("there is no opencl device")
    assert "agrees with the CPU" in log()
    assert "agrees with the CPU" not in log("-c", 300)
    assert "agrees with the CPU" in log("--deterministic")


def test_what_is_ferried_is_compared_once_too(suri, small, tmp_path):
    def compared():
        flags = ["--device", "opencl", "-ngl", 1, "-c", 256, "-p", "a", "-n", 1]
        log = suri("run", small, *flags, env={"SURI_CACHE": tmp_path, "SURI_FERRY_ROWS": 32}).stderr
        assert "are ferried" in log
        return re.findall(r"ferried weights agrees with the CPU.* ([\d.]+)%", log)

    if "opencl:0" not in suri("devices").stdout:
        pytest.skip("there is no opencl device")
    (bias,) = compared()
    assert float(bias) > 0, "the CPU was compared with itself"
    assert compared() == []
