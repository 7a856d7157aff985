MODEL ?= HuggingFaceTB/SmolLM2-135M-Instruct
SAMPLE_PROMPT := What is the capital of France?

JOBS ?= $(shell nproc)
VENV := .venv/bin
PYTEST = $(VENV)/pytest -n $(JOBS) --maxprocesses 4 --dist loadfile
CXX_FILES = $(shell find include src tests -name '*.cpp' -o -name '*.h')
# The end-to-end tests that are quick enough to repeat under the sanitizers.
SANITIZED_TESTS := tests/cli tests/server -m 'not slow'
# The conformance tests that run under the emulator, as a GoogleTest filter.
ARM64_FILTER ?= *

.PHONY: build run test lint format sanitize test-arm64 test-setup clean

build:
	@scripts/install-packages build
	cmake --preset release --log-level=WARNING
	cmake --build build -j $(JOBS) --target suri

run: build
	@if [ -t 0 ]; then build/suri run "$(MODEL)"; else \
	  echo "> $(SAMPLE_PROMPT)" >&2; \
	  build/suri run "$(MODEL)" -p "$(SAMPLE_PROMPT)" -n 128 --temp 0 </dev/null; fi

test-setup:
	@scripts/install-packages build test
	@scripts/install-test-tools

test: test-setup
	cmake --preset test --log-level=WARNING
	cmake --build build -j $(JOBS)
	ctest --test-dir build -j $(JOBS) --output-on-failure
	$(PYTEST)

sanitize: test-setup
	cmake --preset sanitize --log-level=WARNING
	cmake --build build/sanitize -j $(JOBS) --target suri unit_tests
	ctest --test-dir build/sanitize -j $(JOBS) --output-on-failure
	SURI_BUILD_DIR=build/sanitize $(PYTEST) $(SANITIZED_TESTS)

test-arm64:
	@scripts/install-packages build arm64
	cmake --preset arm64 --log-level=WARNING
	cmake --build build/arm64 -j $(JOBS)
	qemu-aarch64 build/arm64/backends_test --gtest_brief=1 --gtest_filter='$(ARM64_FILTER)'

lint: test-setup
	@scripts/install-packages lint
	@clang-format --dry-run --Werror $(CXX_FILES)
	$(VENV)/ruff format --check .
	$(VENV)/ruff check .
	$(VENV)/mypy
	$(VENV)/python tools/check_includes.py
	cmake --preset test --log-level=WARNING
	run-clang-tidy -p build -j $(JOBS) -quiet

format: test-setup
	@scripts/install-packages lint
	@clang-format -i $(CXX_FILES)
	$(VENV)/ruff format .

clean:
	rm -rf build
