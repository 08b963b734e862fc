PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/installed

.PHONY: install demo docs test test-full test-lowest lint

install: $(INSTALLED)

$(INSTALLED): pyproject.toml
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Python 3.11 or newer is needed: make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --editable '.[cpu,dev]'
	touch $@

demo: $(INSTALLED)
	$(BIN)/tuner run demo --time 30s
	$(BIN)/tuner run demo-net --whole --time 30s

# The manual as a searchable site in site/. A broken link fails it.
docs: $(INSTALLED)
	$(BIN)/python -m mkdocs build --strict

test: $(INSTALLED)
	$(BIN)/python -m pytest -n auto --maxprocesses 8 --dist worksteal

test-full: $(INSTALLED)
	$(BIN)/python -m pytest -n auto --maxprocesses 8 --dist worksteal --full

# A short campaign and the main commands, with each dependency at the lowest version that pyproject.toml allows.
test-lowest:
	$(PYTHON) .ci/lowest.py

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
