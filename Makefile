# The front door; CMake does the building. `make help` lists the targets.
PREFIX      ?= /usr/local
BUILD       ?= build
CMAKE_FLAGS ?=
JOBS        ?= $(shell nproc)

CONFIGURE = cmake -S . -B $(BUILD) -G Ninja --log-level=WARNING $(CMAKE_FLAGS)
COMPILE   = cmake --build $(BUILD) -j $(JOBS)
VENV      = $(BUILD)/venv
WINDOWS   = $(BUILD)/windows
C_FILES   = $(shell find include src cli tests examples bench packaging python -name '*.[ch]')
WINDOWS_C = $(wildcard src/*/windows/*.c tests/*/windows/*.c)
TIDY      = xargs -n 4 -P $(JOBS) clang-tidy --quiet --extra-arg=-fno-caret-diagnostics
SCRIPTS   = .ci/run $(shell find scripts tests -name '*.sh')
export NPK_PROGRAM = $(abspath $(BUILD))/npu-pack

.NOTPARALLEL:
.PHONY: all demo test test-download test-peers fuzz lint format bench install package clean help
.PHONY: windows test-windows lint-windows

all: ## build build/npu-pack and the libraries
	@scripts/deps.sh --check build
	@$(CONFIGURE) >/dev/null
	@$(COMPILE) --target product

demo: deps-build all ## convert, stream and verify a small generated model
	@scripts/demo.sh $(NPK_PROGRAM) $(BUILD)/demo

test: everything $(VENV)/ready ## run the C and the Python tests, offline
	ctest --test-dir $(BUILD) -j $(JOBS) --output-on-failure
	$(VENV)/bin/pytest -n $(JOBS) --dist loadfile

test-download: everything $(VENV)/ready ## test with released models from Hugging Face
	$(VENV)/bin/pytest -m download

test-peers: everything $(VENV)-peers/ready ## test against transformers, and llama.cpp on PATH
	$(VENV)-peers/bin/pytest -m peers

fuzz: deps-lint deps-ci $(VENV)/ready ## fuzz each parser for ten minutes
	$(VENV)/bin/python tests/fuzz/run.py --seconds 600 --folder $(BUILD)/fuzz

lint: deps-lint configured $(VENV)/ready ## check format, folder order and static analysis
	@scripts/check-includes.sh
	@clang-format --dry-run --Werror $(C_FILES)
	@shellcheck $(SCRIPTS)
	@$(VENV)/bin/ruff format --check --quiet . && $(VENV)/bin/ruff check --quiet .
	@for folder in tests bench python; do \
	    $(VENV)/bin/mypy $$(find $$folder -name '*.py' ! -name 'test_*') || exit; done
	@echo $(filter-out $(WINDOWS_C),$(filter %.c,$(C_FILES))) | $(TIDY) -p $(BUILD)

lint-windows: deps-lint $(WINDOWS)/build.ninja ## analyse the files that only Windows compiles
	@echo $(WINDOWS_C) | $(TIDY) -p $(WINDOWS) --extra-arg=--target=x86_64-w64-mingw32

format: deps-lint all $(VENV)/ready ## format the C and the Python in place, and print docs/flags.md
	@cp $(BUILD)/packaging/manual/flags.md docs
	@clang-format -i $(C_FILES) && $(VENV)/bin/ruff format --quiet .

bench: everything $(VENV)/ready ## run every benchmark; GGML=libggml.so[:another] adds peers
	@for script in $$(grep -l __main__ bench/*.py); do echo "== $$script"; \
	    PYTHONPATH=tests/python $(VENV)/bin/python $$script || exit; done

install: all ## install under $(DESTDIR)$(PREFIX)
	cmake --install $(BUILD) --prefix $(PREFIX)

.PHONY: wheel
wheel: deps-test $(VENV)-wheel/ready ## build a Python wheel that carries its libraries
	@rm -rf $(BUILD)/wheel/*.whl $(BUILD)/npu_pack-*.whl
	$(VENV)-wheel/bin/pip wheel -q --no-deps --config-settings build-dir=$(BUILD)/wheel \
	    -w $(BUILD)/wheel .
	. $(VENV)-wheel/bin/activate && auditwheel repair -w $(BUILD) $(BUILD)/wheel/*.whl

package: deps-package all ## build a .deb and a source tarball
	@$(COMPILE) --target package tarball

windows: $(WINDOWS)/build.ninja ## cross-build build/windows/npu-pack.exe, the DLL and their zip
	@cmake --build $(WINDOWS) -j $(JOBS) --target package

test-windows: deps-wine configured all windows $(VENV)/ready ## test the Windows build under Wine
	@$(COMPILE) --target windows_renames
	@cmake --build $(WINDOWS) -j $(JOBS)
	scripts/with-wine.sh $(WINDOWS)/wine ctest --test-dir $(WINDOWS) -j $(JOBS) --output-on-failure
	scripts/with-wine.sh $(WINDOWS)/wine $(VENV)/bin/pytest tests/windows

clean: ## remove everything that was built
	rm -rf $(BUILD)

help:
	@sed -n 's/^\([a-z-]*\):.*## /\1\t/p' Makefile | expand -t 16

deps-%:
	@scripts/deps.sh build $*

.PHONY: configured everything
configured: deps-test
	@$(CONFIGURE) -DNPK_TESTS=ON >/dev/null

everything: configured
	@$(COMPILE)

$(WINDOWS)/libraries/ready: scripts/windows-libraries.sh | deps-windows
	@$< $(@D)

$(WINDOWS)/build.ninja: $(WINDOWS)/libraries/ready deps-windows
	@cmake -S . -B $(WINDOWS) -G Ninja --log-level=WARNING $(CMAKE_FLAGS) \
	    --no-warn-unused-cli --toolchain packaging/windows/toolchain.cmake >/dev/null

$(VENV)/ready: tests/requirements.txt
$(VENV)-peers/ready: tests/requirements-peers.txt
$(VENV)-wheel/ready: python/requirements.txt
$(VENV)/ready $(VENV)-peers/ready $(VENV)-wheel/ready:
	python3 -m venv --clear $(@D)
	$(@D)/bin/pip install --quiet --no-compile -r $^
	@touch $@
