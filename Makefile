PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
SERVERS ?= build/servers

.PHONY: install demo test test-servers lint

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

test-servers: install $(SERVERS)/llama.cpp/.installed $(SERVERS)/ollama/.installed $(SERVERS)/model.gguf
	ROBUST_RAG_SERVERS=$(SERVERS) $(BIN)/pytest tests/servers

# Each server has a prefix of its own. In a shared one, Ollama's runner crashes.
$(SERVERS)/%/.installed:
	@command -v micromamba >/dev/null || { \
		echo "make test-servers needs micromamba on PATH, to install $* from conda-forge." >&2; \
		exit 1; }
	micromamba create --yes --quiet --prefix $(abspath $(@D)) --override-channels -c conda-forge '$*=*=cpu*'
	touch $@

$(SERVERS)/model.gguf: tests/servers/write_gguf.py | $(VENV)/.installed
	mkdir -p $(@D)
	$(BIN)/python $< $@

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
