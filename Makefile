PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: install demo test lint

install: $(VENV)/.installed

# The tests run real pyreft. Its own requirements would bring back transformers 4.
$(VENV)/.installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet -c constraints.txt -e ".[langchain,llamaindex,dev]"
	$(BIN)/pip install --quiet -c constraints.txt --no-deps pyreft pyvene
	touch $@

demo: install
	$(BIN)/python examples/langchain_rag.py
	$(BIN)/python examples/llamaindex_rag.py

test: install
	$(BIN)/pytest -n 2 --dist loadfile

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
