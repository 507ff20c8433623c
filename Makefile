PYTHON ?= python$(shell cat .python-version)
BIN := .venv/bin
PACKAGES := store precompute train evaluate cli

.PHONY: demo test lint

demo: .venv/installed
	$(BIN)/lookonce demo

test: .venv/installed
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses=2 --dist=loadfile

# mypy cannot follow the package-dir mapping, so it reads the folders through links under their installed name.
lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	links=$$(mktemp -d) && trap 'rm -r "$$links"' EXIT && mkdir "$$links/lookonce" \
	&& for package in $(PACKAGES); do ln -s "$(CURDIR)/$$package" "$$links/lookonce/"; done \
	&& cd "$$links" && "$(CURDIR)/$(BIN)/mypy" --config-file "$(CURDIR)/pyproject.toml" \
		--cache-dir "$(CURDIR)/.mypy_cache" -p lookonce

.venv/installed: pyproject.toml
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/pip install --editable ".[dev]"
	touch $@
