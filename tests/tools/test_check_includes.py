"""The check of include direction passes what the layers allow, and nothing else."""

import pytest

from check_includes import violations


def check(root, source, name, target):
    for path, text in ((target, ""), (source, f'#include <vector>\n#include "{name}"\n')):
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        (root / path).write_text(text)
    return list(violations(root))


@pytest.mark.parametrize(
    "layer, name",
    [
        ("engine", "base/a.h"),
        ("convert", "text/a.h"),
        ("api", "convert/a.h"),
        ("cli", "server/a.h"),
        ("cli", "base/output_file.h"),
        ("server", "base/format.h"),
        ("c_api", "base/os/file.h"),
        ("cli", "suri/model.h"),
        ("base", "suri/error.h"),
    ],
)
def test_allowed(tmp_path, layer, name):
    folder = "include" if name.startswith("suri/") else "src"
    assert check(tmp_path, f"src/{layer}/x.cpp", name, f"{folder}/{name}") == []


@pytest.mark.parametrize(
    "source, name, target",
    [
        ("src/base/x.cpp", "quant/a.h", "src/quant/a.h"),
        ("src/base/x.cpp", "../quant/a.h", "src/quant/a.h"),
        ("src/models/x.cpp", "backends/cpu/a.h", "src/backends/cpu/a.h"),
        ("src/engine/x.cpp", "suri/model.h", "include/suri/model.h"),
        ("src/cli/x.cpp", "base/a.h", "src/base/a.h"),
        ("src/server/x.cpp", "base/thread_pool.h", "src/base/thread_pool.h"),
        ("src/c_api/x.cpp", "base/a.h", "src/base/a.h"),
        ("python/x.cpp", "base/a.h", "src/base/a.h"),
        ("src/server/x.cpp", "cli/a.h", "src/cli/a.h"),
        ("include/suri/model.h", "base/a.h", "src/base/a.h"),
        ("include/suri/model.h", "base/format.h", "src/base/format.h"),
        ("include/suri/token.h", "suri/model.h", "include/suri/model.h"),
    ],
)
def test_refused(tmp_path, source, name, target):
    assert check(tmp_path, source, name, target) == [f"{source}:2: may not include {target}"]


def test_unknown_layer(tmp_path):
    found = check(tmp_path, "src/extras/x.cpp", "base/a.h", "src/base/a.h")
    assert found == ["src/extras/x.cpp: extras is not a known layer"]
