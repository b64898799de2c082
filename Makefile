PYTHON ?= python3
VENV ?= .venv
# In quotes, as the path may have a space.
BIN := "$(abspath $(VENV))/bin"
# uv finds the Python of .python-version, or downloads it. Where it is not on the PATH, it is installed in .uv.
ifeq ($(shell command -v uv),)
UV := .uv/bin/uv
UV_INSTALLATION := $(UV)
else
UV := uv
endif

.PHONY: run test lint bench requirements

run: $(VENV)/.base
	$(BIN)/dimlens $(ARGS)

# Two processes, each a file at a time and the browser tests early, take little over half the time of one.
# `make test ARGS="-m slow"` runs the tests that this omits.
test: $(VENV)/.test
	$(BIN)/pytest -n 2 --dist loadfile --no-loadscope-reorder -m "not slow" $(ARGS)

# mypy names a package after its directory, so it is shown the checkout under the name dimlens.
lint: $(VENV)/.lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/hadolint Dockerfile
	$(BIN)/python .ci/wheels.py
	view=$$(mktemp -d) && trap 'rm -r "$$view"' EXIT && ln -s "$(CURDIR)" "$$view/dimlens" && cd "$$view" && \
		$(BIN)/mypy --config-file dimlens/pyproject.toml --cache-dir "$(CURDIR)/.mypy_cache" dimlens

bench: $(VENV)/.bench
	$(BIN)/python -m dimlens.benchmarks $(ARGS)

requirements: $(VENV)/pyvenv.cfg
	{ echo '# Generated from pyproject.toml by `make requirements`.'; echo '-e .'; \
		$(UV) pip compile pyproject.toml --python $(VENV) --universal --no-header --no-annotate --quiet; \
	} > $(VENV)/requirements.txt
	cp $(VENV)/requirements.txt requirements.txt

.uv/bin/uv:
	$(PYTHON) -m venv .uv
	.uv/bin/pip install --quiet uv

$(VENV)/pyvenv.cfg: .python-version | $(UV_INSTALLATION)
	$(UV) venv --quiet --clear $(VENV)

$(VENV)/.base: pyproject.toml requirements.txt $(VENV)/pyvenv.cfg
	$(UV) pip install --quiet --python $(VENV) --requirements requirements.txt
	touch $@

# Each extra of pyproject.toml, installed beside the pinned versions.
$(VENV)/.test $(VENV)/.lint $(VENV)/.bench: $(VENV)/.%: $(VENV)/.base
	$(UV) pip install --quiet --python $(VENV) --requirements requirements.txt --editable '.[$*]'
	touch $@
