# make demo     find a planted bug in a libpmemobj program
# make test     lint, type-check and test everything
# make soak     the tests that take too long for `make test`
# make bench    the benchmarks; PMREORDER=path/to/pmreorder.py sets the peer beside them
#               OLD=path/to/crashline and PMDK=path/to/sources add an older build and PMDK's maps
# make format   rewrite the code as the linters want it

PYTHON ?= python3
BIN := .venv/bin
JOBS := $(shell nproc)
files = $(shell find $(1) -type f \( $(2) \) -not -path '*/__pycache__/*')
C_FILES := $(call files,harness fs-under-test docs tests,-name '*.[ch]' -o -name '*.[ch]pp')
# Only the kernel's own build knows its flags, and the tests make its warnings errors there.
KERNEL_MODULE := tests/programs/notefs.c
# Python is installed in place; all else is copied or compiled.
BUILD_INPUTS := pyproject.toml CMakeLists.txt \
	$(call files,harness/driver harness/engine harness/plugin harness/recorder harness/runner,-true) \
	$(call files,fs-under-test docs/examples tla,-true) \
	$(call files,harness/crashline,-name '*.h')

.PHONY: demo test soak bench lint format build tools packages test-packages clean
.NOTPARALLEL:

demo: build
	$(BIN)/crashline demo

# Tests start crashline hundreds of times, and PYTHONDONTWRITEBYTECODE may be set.
test: lint
	$(BIN)/python -m compileall -q harness/crashline
	$(BIN)/crashline gate --config ci/crashline.toml --traces build/traces
	$(BIN)/pytest --numprocesses=$(JOBS) --dist=worksteal

soak: tools
	$(BIN)/pytest -m soak

bench: tools
	$(BIN)/python tests/bench/harness_bench.py $(if $(PMREORDER),--pmreorder '$(PMREORDER)') \
		$(if $(PMEMCHECK),--pmemcheck '$(PMEMCHECK)')
	$(BIN)/python tests/bench/search_bench.py $(if $(OLD),--old '$(OLD)') \
		$(if $(PMDK),--pmdk '$(PMDK)')
	$(BIN)/python tests/bench/folder_bench.py
	$(BIN)/python tests/bench/cluster_bench.py
	$(BIN)/python tests/bench/fs_bench.py
	$(BIN)/python tests/bench/app_bench.py
	$(BIN)/python tests/bench/lint_bench.py $(if $(PMEMCHECK),--pmemcheck '$(PMEMCHECK)')
	$(BIN)/python tests/bench/conform_bench.py
	$(BIN)/python tests/bench/vm_bench.py
	$(BIN)/python tests/bench/kernel_bench.py

lint: tools $(BIN)/actionlint
	$(BIN)/actionlint .github/workflows/*.yml
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo
	@$(BIN)/clang-format --dry-run --Werror $(C_FILES) && echo "clang-format: no complaints"
	@$(BIN)/python ci/tidy.py $(filter-out $(KERNEL_MODULE),$(filter %.c %.cpp,$(C_FILES)))

format: tools
	$(BIN)/ruff format
	$(BIN)/ruff check --fix-only
	@$(BIN)/clang-format -i $(C_FILES)

build: packages .venv/built
tools: test-packages .venv/built .venv/tools

packages:
	@ci/setup.sh

test-packages:
	@ci/setup.sh test

.venv/builder: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet scikit-build-core nanobind
	@touch $@

.venv/built: .venv/builder $(BUILD_INPUTS)
	$(BIN)/pip install --quiet --no-build-isolation --config-settings build-dir=build --editable .
	@touch $@

.venv/tools: pyproject.toml
	$(BIN)/pip install --quiet --no-build-isolation --config-settings build-dir=build \
		--editable '.[dev]'
	@touch $@

# Later releases need a newer Go than Debian 12 has.
$(BIN)/actionlint: | tools
	CGO_ENABLED=0 GOBIN='$(abspath $(BIN))' go install github.com/rhysd/actionlint/cmd/actionlint@v1.7.7

clean:
	rm -rf .venv build
