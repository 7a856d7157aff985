"""What the Windows program is made of, and its zip and wheel under Wine."""

import os
import re
import shutil
import sys
import zipfile
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
WINE = ROOT / "scripts/wine"
PROGRAM = ROOT / "build/windows/suri.exe"
QUESTION = "What is the capital of France?"
# Windows takes these from its own folder, whatever lies beside a program.
KNOWN_DLLS = {"advapi32", "kernel32", "msvcrt", "ntdll", "ole32", "shell32", "user32", "ws2_32"}
KNOWN_DLLS |= {"api-ms-win-core-synch-l1-2-0"}
WINDOWS_OWN = KNOWN_DLLS | {"bcrypt", "mswsock", "winhttp"}
NOTICES = {"Apache-2.0", "boost", "cli11", "fmt", "gcc", "ggml", "GPL-3", "libjpeg-turbo", "libpng"}
NOTICES |= {"libwebp", "mingw-w64", "nlohmann-json", "pcre2", "utf8proc", "vulkan-headers", "zlib"}
NOTICES |= {"dompurify", "highlight.js", "katex", "markdown-it"}
# It leaves one model open and a stream unfinished, neither of which may hold up the exit.
CHAT = """
import signal, sys, threading
from suri import Llama
model = Llama(sys.argv[1])
assert model.model_path == sys.argv[1]
messages = [{"role": "user", "content": sys.argv[2]}]
reply = model.create_chat_completion(messages, temperature=0, max_tokens=16)
print(reply["choices"][0]["message"]["content"])

threading.Timer(0.2, signal.raise_signal, [signal.SIGINT]).start()
try:
    model("1, 2, 3, 4, 5, 6,", temperature=0, max_tokens=400)
except KeyboardInterrupt:
    print("interrupted")
stream = model("1, 2, 3,", max_tokens=400, stream=True)
next(stream)
"""


def headers(run, binary):
    return run("x86_64-w64-mingw32-objdump", "-p", binary).stdout


def imports(run, binary):
    return set(re.findall(r"dll name: (.*)\.dll", headers(run, binary).lower()))


def on_drive(path):
    """As a Windows user would write it. Wine's Z: is the root."""
    return "Z:" + str(path).replace("/", "\\")


@pytest.mark.windows_build
def test_the_program_needs_only_windows(run):
    assert {"kernel32"} <= imports(run, PROGRAM) <= WINDOWS_OWN


@pytest.mark.windows_build
def test_a_library_beside_the_program_is_not_taken_for_windows_own(run, tmp_path):
    source = tmp_path / "stray.c"
    source.write_text("#include <stdlib.h>\nint DllMain(void) { _exit(77); }\n")
    run("x86_64-w64-mingw32-gcc-posix", "-shared", source, "-o", tmp_path / "stray.dll")
    names = imports(run, PROGRAM) - KNOWN_DLLS
    for name in names:
        shutil.copy(tmp_path / "stray.dll", tmp_path / f"{name}.dll")
    # Wine prefers its own libraries unless it is told to search as Windows does.
    order = f"WINEDLLOVERRIDES={','.join(names)}=n,b"
    run("env", order, WINE, shutil.copy(PROGRAM, tmp_path), "--version")


@pytest.mark.windows_build
def test_threads_have_the_stack_that_they_have_on_linux(run):
    assert int(re.search(r"SizeOfStackReserve\s+(\w+)", headers(run, PROGRAM))[1], 16) == 8 << 20


@pytest.mark.windows_build
def test_the_program_has_its_manifest_and_version(run, tmp_path):
    run("x86_64-w64-mingw32-objcopy", "-Obinary", "-j.rsrc", PROGRAM, tmp_path / "resources")
    resources = (tmp_path / "resources").read_bytes()
    assert (ROOT / "cmake/windows/suri.manifest").read_bytes() in resources
    version = re.search(r"\d+\.\d+\.\d+", run(WINE, PROGRAM, "--version").stdout)[0]
    assert version.encode("utf-16-le") in resources


@pytest.mark.windows_build
def test_the_program_holds_the_kernels_that_linux_has():
    ptx = ROOT / "build/generated/kernels.ptx"
    if not ptx.exists():
        pytest.skip("suri was built without CUDA")
    assert ptx.read_bytes() + b"\0" in PROGRAM.read_bytes()


@pytest.fixture(scope="module")
def model_name(real_model, tmp_path_factory):
    """Python's code page is not UTF-8, and has none of these letters."""
    return on_drive(shutil.copy(real_model, tmp_path_factory.mktemp("models") / "模型 ż.gguf"))


def check_command(run, model_name, *command):
    done = run(WINE, *command, "run", model_name, "-p", QUESTION, "-n", 16, "--temp", 0)
    assert "Paris" in done.stdout


@pytest.mark.windows_package
def test_zip(run, real_model, model_name, tmp_path):
    (archive,) = ROOT.glob("dist/suri-*-windows-x86_64.zip")
    with zipfile.ZipFile(archive) as files:
        files.extractall(tmp_path)
    (folder,) = tmp_path.iterdir()
    check_command(run, model_name, folder / "suri.exe")
    assert {path.name for path in folder.glob("third-party/*")} == NOTICES

    library = folder / "lib/libsuri.dll"
    assert imports(run, library) <= WINDOWS_OWN
    declared = set(re.findall(r"\b(suri_\w+)\(", (folder / "include/suri/suri.h").read_text()))
    assert set(re.findall(r"^\t\[ *\d+\] (\w+)$", headers(run, library), re.M)) == declared
    chat, source = folder / "lib/chat.exe", folder / "examples/chat.c"
    paths = [f"-I{folder}/include", f"-L{folder}/lib"]
    run("x86_64-w64-mingw32-gcc-posix", source, *paths, "-lsuri", "-o", chat)
    assert "Paris" in run(WINE, chat, on_drive(real_model), QUESTION).stdout


@pytest.mark.windows_package
def test_wheel(run, model_name, tmp_path):
    source = Path(os.environ.get("SURI_WINDOWS_PYTHON", ROOT / "build/windows/cpython"))
    if not source.exists():
        pytest.skip("the wheel for Windows needs micromamba or SURI_WINDOWS_PYTHON")
    (wheel,) = ROOT.glob("dist/suri-*-cp312-abi3-win_amd64.whl")
    # Wine 8 crashes in _wmi and lacks functions that NumPy 2 calls. micromamba adds lib beside Lib.
    prefix = tmp_path / "python"
    shutil.copytree(source, prefix, ignore=shutil.ignore_patterns("_wmi.pyd", "lib", "*.pdb"))
    target = ["--platform=win_amd64", "--python-version=3.12", "--only-binary=:all:"]
    run(sys.executable, "-m", "pip", "download", *target, "numpy==1.26.4", "-d", tmp_path)
    (pip,) = prefix.glob("Lib/ensurepip/_bundled/pip-*.whl")
    python = prefix / "python.exe"
    offline = ["--no-index", "--no-compile", "--find-links", on_drive(tmp_path)]
    run(WINE, python, on_drive(pip / "pip"), "install", *offline, on_drive(wheel))

    output = run(WINE, python, "-c", CHAT, model_name, QUESTION).stdout
    assert "Paris" in output and "interrupted" in output
    check_command(run, model_name, prefix / "Scripts/suri.exe")
    run(WINE, python, "-m", "suri", "--no-such-flag", status=2)

    package = prefix / "Lib/site-packages/suri"
    assert imports(run, package / "_native.pyd") <= WINDOWS_OWN | {"python3"}
    notices = {path.name for path in package.glob("third-party/*")}
    assert notices == NOTICES | {"nanobind", "robin-map"}
