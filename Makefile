PYTHON ?= python3
VENV ?= .venv
# Quoted, since the path of a clone may have spaces.
BIN := "$(abspath $(VENV))/bin"
BUNDLE := extension/bundle/sources.sha256

.PHONY: help lab test lint extension screenshot bench

help:
	@echo "make lab         install nbdl in $(VENV) and open the tour (ARGS go to 'nbdl lab')"
	@echo "make test        run every test (ARGS go to pytest)"
	@echo "make lint        run ruff, mypy, eslint, tsc and prettier (needs Node)"
	@echo "make extension   rebuild the JupyterLab extension's bundle (needs Node)"
	@echo "make screenshot  make docs/images/tour.png again"
	@echo "make bench       time nbdl beside torch and jax (ARGS go to 'python -m benchmarks')"

lab: $(VENV)/installed
	$(BIN)/nbdl lab $(ARGS)

test: $(VENV)/installed-dev $(VENV)/installed
	@$(BIN)/python -m tests.browser.chromium
	$(BIN)/python -m pytest --numprocesses=auto --maxprocesses=4 --dist=loadfile $(ARGS)

lint: $(VENV)/installed-dev extension/node_modules/.package-lock.json
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy nbdl
	cd extension && npm run --silent lint

extension: $(VENV)/installed-dev extension/node_modules/.package-lock.json
	rm -rf extension/lib
	cd extension && PATH=$(BIN):"$$PATH" npm run --silent build
	$(BIN)/python -m pip install --quiet --no-deps --editable .

screenshot: $(VENV)/installed-dev $(VENV)/installed
	$(BIN)/python -m tests.browser.screenshot docs/images/tour.png

bench: $(VENV)/installed-bench
	$(BIN)/python -m benchmarks $(ARGS)

$(VENV)/bin/pip:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("nbdl needs Python 3.11 or later; try: make PYTHON=python3.11")'
	$(PYTHON) -m venv $(VENV)

# Even an editable install copies the extension, so a new bundle means installing again.
$(VENV)/installed: pyproject.toml $(BUNDLE) | $(VENV)/bin/pip
	$(BIN)/python -m pip install --editable .
	@touch $@

$(VENV)/installed-%: pyproject.toml | $(VENV)/bin/pip
	$(BIN)/python -m pip install --editable '.[$*]'
	@touch $(VENV)/installed $@

extension/node_modules/.package-lock.json: extension/package-lock.json
	cd extension && npm ci
