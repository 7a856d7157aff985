"""`suri check`."""

import re

import numpy as np
import pytest

from harness import rewrite


@pytest.mark.parametrize("shape, kind", [("llama3-8b", "Q4_K_M"), ("nomic-embed", "F16")])
def test_a_sound_device_agrees(suri, model, shape, kind):
    done = suri("check", model(shape, kind), "--device", "cpu", "-ctk", "q8_0")
    rows = [line.split() for line in done.stdout.splitlines()[1:-2]]
    assert [row[0] for row in rows][:3] == ["input", "0", "1"]
    assert all(0 < float(row[-2]) <= float(row[-1]) for row in rows[1:3])
    assert "operations agree" in done.stdout and "diverge" not in done.stdout + done.stderr


def test_the_first_divergence_is_named(suri, model, tmp_path):
    def damage(name, values):
        return values * np.float32("nan") if name == "blk.1.ffn_down.weight" else values

    done = suri("check", rewrite(model(), tmp_path / "nan.gguf", tensor=damage), check=False)
    assert done.returncode == 1 and "agree" not in done.stdout
    assert re.search(r"^1 +ffn_down +Linear +-?nan ", done.stdout, re.MULTILINE)
    assert re.search(r"diverge is ffn_down \(Linear\) in layer 1: .* tolerance", done.stdout)
