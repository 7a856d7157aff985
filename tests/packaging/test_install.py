"""What `cmake --install` gives, after it is moved to another folder."""

import re

import pytest

import harness

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def prefix(run, build_dir, tmp_path_factory):
    folder = tmp_path_factory.mktemp("install")
    run("cmake", "--install", build_dir, "--prefix", folder / "first")
    return (folder / "first").rename(folder / "moved here")


@pytest.fixture(scope="module")
def examples(build_examples, prefix):
    return build_examples(prefix)


def exports(run, prefix, name, *flags):
    (library,) = prefix.glob(f"lib*/{name}")
    return set(run("nm", "-D", "--defined-only", "-j", *flags, library).stdout.splitlines())


def needed_libraries(run, binary):
    names = re.findall(r"\(NEEDED\).*\[(.*)\.so", run("readelf", "-d", binary).stdout)
    return {name for name in names if not name.startswith("ld-linux")}


def test_the_c_library_exports_its_header_and_nothing_else(run, prefix):
    declared = set(re.findall(r"\b(suri_\w+)\(", (prefix / "include/suri/suri.h").read_text()))
    assert exports(run, prefix, "libsuri.so") == declared


def test_the_cpp_library_exports_only_its_namespace(run, prefix):
    names = exports(run, prefix, "libsuri++.so", "--demangle")
    assert {"typeinfo for suri::Error", "suri::version()"} <= names
    ours = re.compile(r"((typeinfo|typeinfo name|vtable) for )?suri::")
    assert [name for name in names if not ours.match(name)] == []


def test_binaries_need_only_the_language_runtimes(run, prefix):
    for binary in [prefix / "bin/suri", *prefix.glob("lib*/*.so")]:
        needed = needed_libraries(run, binary)
        assert needed <= {"libc", "libm", "libgcc_s", "libstdc++", "libsuri++"}


@pytest.mark.parametrize("language, standard", [("c", "c99"), ("c++", "c++11")])
def test_the_c_header_is_strictly_valid(run, prefix, language, standard):
    # With padding, a struct could gain a field and keep its size.
    flags = ["-pedantic", "-Wall", "-Wextra", "-Wpadded", "-Werror", "-fsyntax-only"]
    run("cc", "-x", language, f"-std={standard}", *flags, prefix / "include/suri/suri.h")


@pytest.mark.parametrize("name", ["chat_c", "chat_cpp"])
def test_examples_answer_and_report_errors(run, examples, name, tmp_path):
    model = harness.write_scripted(tmp_path / "model.gguf", [b"Par", b"is"])
    assert run(examples / name, model, "Where?").stdout == "Paris\n"
    failed = run(examples / name, "/no/such.gguf", "Where?", status=1)
    assert failed.stderr.startswith("error: ") and "/no/such.gguf" in failed.stderr


def test_a_project_in_c_alone_finds_the_version_and_needs_only_libsuri(run, prefix, tmp_path):
    version = re.search(r"\d+\.\d+\.\d+", run(prefix / "bin/suri", "--version").stdout)[0]
    (tmp_path / "main.c").write_text(
        "#include <stdio.h>\n#include <suri/suri.h>\nint main(void) { puts(suri_version()); }\n"
    )
    (tmp_path / "CMakeLists.txt").write_text(
        "cmake_minimum_required(VERSION 3.22)\nproject(user C)\n"
        f"find_package(suri {version} EXACT REQUIRED)\n"
        "add_executable(user main.c)\ntarget_link_libraries(user suri::suri)\n"
        # The default with Clang, and on many distributions.
        "target_link_options(user PRIVATE LINKER:--no-as-needed)\n"
    )
    run("cmake", "-GNinja", "-S", tmp_path, "-B", tmp_path, f"-DCMAKE_PREFIX_PATH={prefix}")
    run("cmake", "--build", tmp_path)
    assert run(tmp_path / "user").stdout == version + "\n"
    assert needed_libraries(run, tmp_path / "user") == {"libc", "libsuri"}
