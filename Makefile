VENV ?= .venv
BIN = $(VENV)/bin

PYTHON_VERSION := $(shell cat .python-version)
# Under sudo, python3 is often the distribution's older one. The last candidate serves a checkout
# whose venv was made with an explicit PYTHON.
PYTHON_CANDIDATES = $(if $(PYTHON),"$(PYTHON)",python3 python$(PYTHON_VERSION) "$(BIN)/python")
INTERPRETER = $(or $(shell sh scripts/find_python.sh $(PYTHON_VERSION) $(PYTHON_CANDIDATES)),$\
	$(error Install Python $(PYTHON_VERSION) or later with its venv module, or set PYTHON to its $\
	path (tried $(PYTHON_CANDIDATES))))

# A change to one of these makes pip compile it again. spamd never imports a stale extension.
COMPILED_SOURCES = $(foreach path,$(wildcard spamd/*/*.pxd),$(path) $(path:.pxd=.py))
# The tests of the compiled modules and of their callers.
PURE_PYTHON_TESTS = tests/features tests/message tests/model/test_verdict.py \
	tests/model/test_serialization.py tests/model/test_textbook.py tests/test_filter.py

.PHONY: run test test-pure lint bench extensions install FORCE

run: $(VENV)/.runs
	$(BIN)/spamd serve --smtp 127.0.0.1:2525 --http 127.0.0.1:10180 --next-hop maildir:inbox \
		--console 127.0.0.1:10181 --login-link

test: extensions
	$(BIN)/pytest

test-pure: $(VENV)/.tests
	SPAMD_PURE_PYTHON=1 $(BIN)/pytest $(PURE_PYTHON_TESTS)

lint: $(VENV)/.tests
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: extensions
	$(BIN)/python -m benchmarks.speed --chart docs/speed.svg $(if $(FULL),--full)

extensions: $(VENV)/.tests
	$(BIN)/python -m scripts.build_extensions

install:
	@"$(INTERPRETER)" -B -m scripts.install

# The file's timestamp changes only when the venv is rebuilt.
$(VENV)/pyvenv.cfg: FORCE
	@"$(INTERPRETER)" -B -m scripts.environment $(VENV)

$(VENV)/.runs: pyproject.toml $(COMPILED_SOURCES) $(VENV)/pyvenv.cfg
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

$(VENV)/.tests: pyproject.toml $(VENV)/pyvenv.cfg
	$(BIN)/python -m pip install --quiet --editable '.[dev]'
	touch $@
