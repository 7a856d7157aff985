MODEL ?= HuggingFaceTB/SmolLM2-135M-Instruct
SAMPLE_PROMPT := What is the capital of France?
PREFIX ?= /usr/local

JOBS ?= $(shell nproc)
VENV := .venv/bin
# Each worker has one core, so a thread of PyTorch or NumPy that spins would take another's.
PYTEST = OMP_WAIT_POLICY=passive OPENBLAS_NUM_THREADS=1 \
  $(VENV)/pytest -n $(JOBS) --maxprocesses 4 --dist loadfile
# Unlike Debian 12's default version, this one skips the system's headers, which halves its time.
RUN_CLANG_TIDY = $$(command -v run-clang-tidy-22 || echo run-clang-tidy)
# Containers often set this, and then every Python process compiles all that it imports again.
unexport PYTHONDONTWRITEBYTECODE
CXX_FILES = $(shell find examples include python src tests tools -name '*.cpp' -o -name '*.[ch]' -o -name '*.cu' -o -name '*.cuh')
# The end-to-end tests that are quick enough to repeat under the sanitizers.
SANITIZED_TESTS := tests/c_api tests/cli tests/server -m 'not slow'
# The tests that run under each emulator, as GoogleTest filters. Bochs rounds halves wrongly at a
# tie, so it cannot compare the bits of whole models.
ARM64_FILTER ?= Cpu*:*/cpu_i8mm-*/portable:*Repacking*:*WeightsLeft*:*LogitsDoNot*
AVX512_FILTER ?= Cpu.Uses*:*.Every*/AVX_512:*.Strips*/AVX_512:*Attention*/cpu_avx512:*Norm*/cpu_avx512:*Activations*/cpu_avx512:*Snapshots/cpu_avx512
PACKAGE_TESTS ?= package
WINDOWS_SUITES := backends base engine
# The tests' build for Windows optimises only the layers that compute, unless this is OFF.
QUICK ?= ON

.PHONY: build run install package test test-arm64 test-x86 test-package sanitize lint format clean
.PHONY: build-windows package-linux package-windows test-windows test-windows-package
.PHONY: build-macos check-macos gpu-bundle
# Steps that .ci/run overlaps.
.PHONY: test-setup test-configure test-build sanitize-build gpu-code windows-test-build

build:
	@scripts/install-packages build
	cmake --preset release --log-level=WARNING
	cmake --build build -j $(JOBS) --target suri

run: build
	@if [ -t 0 ]; then build/suri run "$(MODEL)"; else \
	  echo "> $(SAMPLE_PROMPT)" >&2; \
	  build/suri run "$(MODEL)" -p "$(SAMPLE_PROMPT)" -n 128 --temp 0 </dev/null; fi

install: build
	cmake --build build -j $(JOBS) --target suri_c
	cmake --install build --strip --prefix "$(PREFIX)"

# The builds for Windows and the sanitizers take their PTX and SPIR-V from the plain one.
CONFIGURE_WITH_GPU_CODE = cmake --log-level=WARNING -DSURI_GPU_CODE="$(CURDIR)/build/generated" --preset

gpu-code:
	@scripts/install-packages build
	cmake --preset release --log-level=WARNING
	cmake --build build -j $(JOBS) --target suri_gpu_code

build-windows: gpu-code
	@scripts/install-packages windows
	$(CONFIGURE_WITH_GPU_CODE) windows -DSURI_QUICK=OFF
	cmake --build build/windows -j $(JOBS) --target suri

# The second leaves out nearly all optimisation, so it is only a check.
build-macos check-macos:
	@scripts/install-packages build macos
	@scripts/install-test-tools ziglang==0.17.1
	cmake --preset $(MACOS_PRESET) --log-level=WARNING
	cmake --build build/$(MACOS_PRESET) -j $(JOBS) --target suri
	$(VENV)/python tools/check_macos_program.py build/$(MACOS_PRESET)/suri
build-macos: MACOS_PRESET := macos
check-macos: MACOS_PRESET := macos-check

# In this order, because the first empties dist/.
package: package-linux
	$(MAKE) package-windows

package-linux: build
	@scripts/install-packages package
	@scripts/install-test-tools auditwheel build nanobind patchelf scikit-build-core
	CMAKE_BUILD_PARALLEL_LEVEL=$(JOBS) scripts/package

package-windows: build-windows
	@scripts/install-packages package
	@scripts/install-test-tools nanobind scikit-build-core
	CMAKE_BUILD_PARALLEL_LEVEL=$(JOBS) scripts/package-windows

test-setup:
	@scripts/install-packages build test
	@scripts/install-test-tools

test-configure: test-setup
	cmake --preset test --log-level=WARNING

test-build: test-configure
	cmake --build build -j $(JOBS)

test: test-build
	ctest --test-dir build -j $(JOBS) --output-on-failure
	$(PYTEST)

gpu-bundle: test-configure
	cmake --build build -j $(JOBS) --target suri backends_test
	scripts/gpu-bundle

test-arm64: test-build
	@scripts/install-packages arm64
	cmake --preset arm64 --log-level=WARNING
	cmake --build build/arm64 -j $(JOBS)
	SURI_EXPECTED_KERNELS=i8mm qemu-aarch64 build/arm64/backends_test --gtest_brief=1 \
	  --gtest_filter='$(ARM64_FILTER)'
	SURI_EXPECTED_KERNELS=NEON qemu-aarch64 -cpu neoverse-n1 build/arm64/backends_test \
	  --gtest_brief=1 --gtest_filter='Cpu.Uses*'
	build/logit_digests >build/arm64/host_digests.txt
	qemu-aarch64 build/arm64/logit_digests | diff build/arm64/host_digests.txt -

test-x86: test-build
	@scripts/install-packages avx512
	SURI_EXPECTED_KERNELS=AVX2 qemu-x86_64 -cpu Dhyana build/backends_test --gtest_brief=1 \
	  --gtest_filter='Cpu.Uses*'
	SURI_EXPECTED_KERNELS=portable qemu-x86_64 -cpu Nehalem build/backends_test --gtest_brief=1 \
	  --gtest_filter='Cpu.Uses*:*.Strips*/portable'
	SURI_EXPECTED_KERNELS=AVX-512 scripts/run-on-avx512 build/backends_test --gtest_brief=1 \
	  --gtest_filter='$(AVX512_FILTER)'

test-package: test-setup package-linux
	$(VENV)/pytest tests/packaging -m '$(PACKAGE_TESTS)'

windows-test-build: gpu-code
	@scripts/install-packages windows wine
	$(CONFIGURE_WITH_GPU_CODE) windows-test -DSURI_QUICK=$(QUICK)
	cmake --build build/windows -j $(JOBS) --target suri resolve_probe $(WINDOWS_SUITES:=_test)

test-windows: test-setup build windows-test-build
	ctest --test-dir build/windows -j $(JOBS) --output-on-failure \
	  -R '^($(subst $() ,|,$(WINDOWS_SUITES)))$$'
	$(VENV)/pytest tests/packaging -m windows_build
	SURI_BUILD_DIR=build/windows $(VENV)/pytest tests/cli tests/hub tests/server tests/windows -m windows

test-windows-package: test-setup build package-windows
	@scripts/install-packages wine
	$(VENV)/pytest tests/packaging -m windows_package

sanitize-build: test-setup gpu-code
	$(CONFIGURE_WITH_GPU_CODE) sanitize
	cmake --build build/sanitize -j $(JOBS) --target suri http_probe unit_tests

sanitize: sanitize-build
	ctest --test-dir build/sanitize -j $(JOBS) --output-on-failure
	SURI_BUILD_DIR=build/sanitize $(PYTEST) $(SANITIZED_TESTS)

lint: test-configure
	@scripts/install-packages lint
	@clang-format --dry-run --Werror $(CXX_FILES)
	$(VENV)/ruff format --check .
	$(VENV)/ruff check .
	$(VENV)/mypy
	$(VENV)/python tools/check_includes.py
	cmake --build build --target suri_shaders
	$(RUN_CLANG_TIDY) -p build -j $(JOBS) -quiet -extra-arg=-fdelayed-template-parsing \
	  -extra-arg=-Qunused-arguments '^(?!.*/(site-packages|generated)/)'

format: test-setup
	@scripts/install-packages lint
	@clang-format -i $(CXX_FILES)
	$(VENV)/ruff format .

clean:
	rm -rf build dist
