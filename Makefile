BIN := .venv/bin
PORT ?= 8000
PYTHON_VERSION := $(shell cat .python-version)

# uv finds or downloads the interpreter that .python-version names. Without uv on PATH, .uv/ gets a private copy.
UV := $(or $(shell command -v uv),.uv/bin/uv)
# Only wheels are installed. ALLOW_SOURCE_BUILDS=1 lets uv compile a package that has none for this platform.
INSTALL := $(UV) pip install --python $(BIN)/python --compile-bytecode $(if $(ALLOW_SOURCE_BUILDS),,--only-binary :all:)
LOCK := $(UV) pip compile pyproject.toml --quiet --universal --no-annotate --no-header --python-version $(PYTHON_VERSION)
# tests/conftest.py groups the tests that share servers.
PYTEST_PARALLEL := $(BIN)/pytest --numprocesses 2 --dist loadgroup

.PHONY: install install-neural install-dev run test test-quick lint bench up lock

install: .venv/installed
install-dev: .venv/installed-dev

# python3 runs outside the checkout, where pyenv would read .python-version and refuse a version that it lacks.
.uv/bin/uv:
	cd / && python3 -m venv --clear "$(CURDIR)/.uv"
	.uv/bin/python -m pip install --quiet --disable-pip-version-check --only-binary :all: uv

.venv/pyvenv.cfg: .python-version | $(filter .uv/%,$(UV))
	$(UV) venv --quiet --clear --python $(PYTHON_VERSION) .venv

.venv/installed: .venv/pyvenv.cfg pyproject.toml requirements.lock | $(filter .uv/%,$(UV))
	$(INSTALL) --quiet --constraint requirements.lock --editable '.[heic]'
	$(BIN)/python -m compileall -q shared services
	$(BIN)/keyblock warm
	touch $@

.venv/installed-dev: .venv/installed requirements-dev.lock
	$(INSTALL) --quiet --constraint requirements-dev.lock --editable '.[dev]'
	touch $@

install-neural: install
	$(INSTALL) --quiet --constraint requirements-dev.lock --editable '.[neural]'

# IMAGES=DIRECTORY adds that directory to the collection `photos`. Without it, a sample collection is generated.
run: install
ifdef IMAGES
	$(BIN)/keyblock add photos "$$IMAGES"
	$(BIN)/keyblock serve --port $(PORT)
else
	$(BIN)/keyblock serve --port $(PORT) --sample
endif

test: install-dev
	$(PYTEST_PARALLEL) $(PYTEST)

test-quick: install-dev
	$(PYTEST_PARALLEL) -m 'not (browser or cluster or neural or slow)' $(PYTEST)

lint: install-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: install-dev
	$(BIN)/python -m benchmarks $(BENCH)

up:
	cd / && python3 "$(CURDIR)/deploy/make_secrets.py"
	docker compose up --detach --build

# requirements-dev.lock covers every extra; requirements.lock is the subset that `make install` uses.
# LOCK_OPTIONS=--upgrade takes the latest releases.
lock: | $(filter .uv/%,$(UV))
	$(LOCK) $(LOCK_OPTIONS) --all-extras --output-file requirements-dev.lock
	$(LOCK) --upgrade --extra heic --constraints requirements-dev.lock --output-file requirements.lock
