PYTHON ?= python3
PIP_INSTALL = -m pip install --quiet --disable-pip-version-check --constraint constraints.txt
DEV = .venv/bin

.PHONY: demo test lint bench soak install-test

demo: .venv-demo/ready
	.venv-demo/bin/prognosd demo $(ARGS)

test: .venv/ready
	$(DEV)/pytest -n 4 --dist worksteal $(ARGS)

lint: .venv/ready
	$(DEV)/ruff check .
	$(DEV)/ruff format --check .
	$(DEV)/mypy
	$(DEV)/lint-imports

bench: .venv/ready
	$(DEV)/python -m benchmarks $(ARGS)

soak: .venv/ready
	$(DEV)/python -m benchmarks.soak $(ARGS)

install-test:
	tests/systemd/container.sh

.venv-demo/ready: EXTRAS = demo
.venv/ready: EXTRAS = dev
%/ready: pyproject.toml constraints.txt
	$(PYTHON) -m venv $*
	$*/bin/python $(PIP_INSTALL) --editable '.[$(EXTRAS)]'
	touch $@
