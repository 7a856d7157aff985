"""The bundle that checks a card, rehearsed on the CUDA emulator."""

import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def bundle(tmp_path_factory):
    folder = tmp_path_factory.mktemp("bundle")
    subprocess.run([Path(__file__).parents[2] / "scripts/gpu-bundle", folder], check=True)
    return folder


@pytest.fixture
def check(bundle, tmp_path, cuda_emulator):
    def run(*stages):
        command = [sys.executable, bundle / "gpu-check", "--tiny", "--device", "cuda", *stages]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, check=False)
        return done.returncode, (tmp_path / "gpu-report.md").read_text()

    return run


def test_the_bundle_is_small_enough_to_carry(bundle):
    assert sum(path.stat().st_size for path in bundle.rglob("*")) < 50 * 2**20


def test_a_sound_device_passes(check):
    status, report = check("machine", "conformance", "repeats", "loading", "serving", "profile")
    assert status == 0, report
    assert "passed: conformance on cuda_sm_75 (1 tests passed" in report
    assert "passed: cuda has those bits without overlap" in report
    assert "MiB planned" in report and "ffn_down" in report


def test_a_skip_is_a_failure_and_later_stages_still_run(check, monkeypatch):
    monkeypatch.setenv("CUDA_EMULATOR_DEVICES", "")
    status, report = check("conformance", "repeats", "machine")
    assert status == 1
    assert "FAILED: conformance on cuda " in report and "FAILED: the stage repeats" in report
    assert "## Machine" in report and "Checks that failed: 4" in report


def test_a_wrong_kernel_is_reported(check, monkeypatch):
    monkeypatch.setenv("CUDA_EMULATOR_FAULTS", "corrupt=normalize")
    status, report = check("conformance")
    assert status == 1 and "NormAndGather" in report
