#!/usr/bin/env python3
"""Check that every #include in a source tree points down the layers."""

import argparse
import os
import re
import sys
from collections.abc import Iterator
from pathlib import Path

# What each folder under src/ may include, besides itself and all that those may include.
LAYERS: dict[str, list[str]] = {
    "base": [],
    "quant": ["base"],
    "formats": ["quant"],
    "program": ["quant"],
    "backends": ["program"],
    "models": ["formats", "program"],
    "text": ["formats"],
    "sampling": ["base"],
    "runtime": ["program"],
    "engine": ["models", "runtime", "text", "sampling"],
    "hub": ["base"],
    "convert": ["formats", "text"],
    "api": ["engine", "backends", "hub", "convert"],
    "c_api": [],
    "server": [],
    "cli": ["server"],
}
# Every layer may include these public headers, but only API_USERS may include the others.
VALUE_HEADERS = {
    "cancel.h",
    "chat.h",
    "embedding.h",
    "error.h",
    "generation.h",
    "log.h",
    "options.h",
    "sampling.h",
    "token.h",
}
API_USERS = {"api", "c_api", "server", "cli"}
# What a front end may include of base/, with all of base/os/. It sees no other part of the engine.
UTILITIES = {"error.h", "format.h", "numbers.h", "output_file.h", "plain_text.h", "stopwatch.h"}
INCLUDE = re.compile(r'\s*#\s*include\s*["<]([^">]+)[">]')


def reachable(layer: str) -> set[str]:
    return {layer}.union(*map(reachable, LAYERS[layer]))


def allowed(source: Path, target: Path) -> bool:
    """Both paths start at the root: src/LAYER/..., include/suri/... or python/..."""
    if source.parts[0] == "include":
        needs_value_header = source.name in VALUE_HEADERS
        return target.parts[0] == "include" and (
            target.name in VALUE_HEADERS or not needs_value_header
        )
    if target.parent == Path("src/base") and target.name in UTILITIES:
        return True
    if target.is_relative_to("src/base/os"):
        return True
    if source.parts[0] == "python":
        return target.parts[0] in ("include", "python")
    if target.parts[0] == "include":
        return target.name in VALUE_HEADERS or source.parts[1] in API_USERS
    return target.parts[0] == "src" and target.parts[1] in reachable(source.parts[1])


def resolve(root: Path, source: Path, name: str) -> Path | None:
    """The project's file that `name` means in `source`, or None for a library's header."""
    for folder in (source.parent, Path("include"), Path("src")):
        target = Path(os.path.normpath(folder / name))
        if (root / target).is_file():
            return target
    return None


def violations(root: Path) -> Iterator[str]:
    patterns = ["include/**/*.*", "src/**/*.*", "python/**/*.cpp", "python/**/*.h"]
    for path in sorted(path for pattern in patterns for path in root.glob(pattern)):
        source = path.relative_to(root)
        if source.parts[0] == "src" and source.parts[1] not in LAYERS:
            yield f"{source}: {source.parts[1]} is not a known layer"
            continue
        for number, line in enumerate(path.read_text().splitlines(), 1):
            match = INCLUDE.match(line)
            target = resolve(root, source, match[1]) if match else None
            if target and not allowed(source, target):
                yield f"{source}:{number}: may not include {target}"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("root", nargs="?", type=Path, default=Path(__file__).parents[1])
    found = list(violations(parser.parse_args().root))
    for violation in found:
        print(violation)
    return int(bool(found))


if __name__ == "__main__":
    sys.exit(main())
