#!/usr/bin/env python3
"""Check that every #include points down the layers, and that only base/os/ uses the system."""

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
    "image": ["base"],
    "models": ["formats", "program", "image"],
    "text": ["formats", "image"],
    "sampling": ["base"],
    "runtime": ["program"],
    "hosts": ["program"],
    "engine": ["models", "runtime", "text", "sampling"],
    "hub": ["base"],
    "convert": ["formats", "text"],
    "api": ["engine", "backends", "hosts", "hub", "convert"],
    "c_api": [],
    "server": [],
    "cli": ["server"],
}
# Every layer may include these public headers, since `api` implements nothing in them. Only
# API_USERS may include the others.
VALUE_HEADERS = {
    "cancel.h",
    "conversation.h",
    "embedding_request.h",
    "error.h",
    "image.h",
    "log.h",
    "options.h",
    "quantize_options.h",
    "request.h",
    "sampling.h",
    "setting.h",
    "token.h",
}
API_USERS = {"api", "c_api", "server", "cli"}
# What a front end may include of base/, with all of base/os/. It sees no other part of the engine.
UTILITIES = {
    "base64.h",
    "decimal.h",
    "error.h",
    "format.h",
    "numbers.h",
    "output_file.h",
    "plain_text.h",
    "stopwatch.h",
}
# Each folder here implements the headers beside it for one operating system.
OS = Path("src/base/os")
# These hold only what posix/ leaves to them.
POSIX_SYSTEMS = {OS / "linux", OS / "macos"}
# The headers of other projects, by the name of their notice: see cmake/licenses.cmake.
LIBRARIES = {
    "boost": r"boost/.*",
    "cli11": r"CLI/.*",
    "cuda": r"cuda(_\w+)?\.h",
    "curl": r"curl/.*",
    "fmt": r"fmt/.*",
    "libjpeg-turbo": r"j(peglib|error)\.h",
    "libpng": r"png\.h",
    "libwebp": r"webp/.*",
    "nanobind": r"nanobind/.*",
    "nlohmann-json": r"nlohmann/.*",
    "openssl": r"openssl/.*",
    "pcre2": r"pcre2\.h",
    "utf8proc": r"utf8proc\.h",
    "vulkan-headers": r"vulkan/.*",
}
# The languages' own headers, the compiler's intrinsics, and what the build generates.
BUILT_IN = r"[a-z_]+|std(def|int)\.h|Python\.h|immintrin\.h|cpuid\.h|arm_neon\.h|.*\.inc"
PORTABLE_HEADER = re.compile("|".join([BUILT_IN, *LIBRARIES.values()]))
# What shows no system header: tests for a platform, and names that standard headers let through.
SYSTEM_NAME = re.compile(
    r"\b(__linux__|__unix__|__APPLE__|errno|ssize_t|off_t|pid_t|timespec|sigaction|"
    r"_WIN32|_WIN64|_MSC_VER|__MINGW32__|"
    r"pthread_\w+|posix_\w+|(gm|local)time_r|clock_gettime|(un)?setenv|memmem|strn?casecmp|"
    r"strdup|fileno|popen|realpath|mkstemp|getpid|isatty|sysconf|usleep)\b"
)
# Standard C++ that goes wrong on Windows. base/os/ has something in place of each.
UNSAFE_ON_WINDOWS = re.compile(
    r"\b(getenv|strftime|fopen|[io]?fstream|(recursive_)?directory_iterator)\b|"
    r"\bstd::(latch|barrier|\w+_semaphore)\b|\.(native|generic_string)\(\)|"
    r"(path|folder|filename\(\)|stem\(\)|extension\(\))\.string\(\)|"
    r"\b(fs|filesystem)::(absolute|canonical|create_\w+|equivalent|exists|file_size|is_\w+|"
    r"last_write_time|read_symlink|remove\w*|rename|space|status)\((?!status\))"
)
COMMENT_OR_STRING = re.compile(r'"(\\.|[^"\\])*"|//.*')
INCLUDE = re.compile(r'\s*#\s*include\s*["<]([^">]+)[">]')


def reachable(layer: str) -> set[str]:
    return {layer}.union(*map(reachable, LAYERS[layer]))


def is_platform_code(path: Path) -> bool:
    return OS in path.parent.parents


def allowed(source: Path, target: Path) -> bool:
    """Both paths start at the root: src/LAYER/..., include/suri/... or python/..."""
    if source.parts[0] == "include":
        needs_value_header = source.name in VALUE_HEADERS
        return target.parts[0] == "include" and (
            target.name in VALUE_HEADERS or not needs_value_header
        )
    if target.parent == Path("src/base") and target.name in UTILITIES:
        return True
    if target.is_relative_to(OS):
        shared = target.parent == OS / "posix" and source.parent in POSIX_SYSTEMS
        return not is_platform_code(target) or source.parent == target.parent or shared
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


def problem_in(line: str, root: Path, source: Path) -> str | None:
    if include := INCLUDE.match(line):
        if target := resolve(root, source, include[1]):
            return None if allowed(source, target) else f"may not include {target}"
        system = None if PORTABLE_HEADER.fullmatch(include[1]) else include[1]
    else:
        code = COMMENT_OR_STRING.sub("", line)
        if (unsafe := UNSAFE_ON_WINDOWS.search(code)) and not source.is_relative_to(OS):
            return f"{unsafe[0]} goes wrong on Windows; use what {OS} has"
        name = SYSTEM_NAME.search(code)
        system = name[0] if name else None
    if system and not is_platform_code(source):
        return f"{system} is for a platform's folder in {OS}"
    return None


def violations(root: Path) -> Iterator[str]:
    patterns = ["include/**/*.*", "src/**/*.*", "python/**/*.cpp", "python/**/*.h"]
    for path in sorted(path for pattern in patterns for path in root.glob(pattern)):
        source = path.relative_to(root)
        if source.parts[0] == "src" and source.parts[1] not in LAYERS:
            yield f"{source}: {source.parts[1]} is not a known layer"
            continue
        for number, line in enumerate(path.read_text().splitlines(), 1):
            if problem := problem_in(line, root, source):
                yield f"{source}:{number}: {problem}"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("root", nargs="?", type=Path, default=Path(__file__).parents[1])
    found = list(violations(parser.parse_args().root))
    for violation in found:
        print(violation)
    return int(bool(found))


if __name__ == "__main__":
    sys.exit(main())
