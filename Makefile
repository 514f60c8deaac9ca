PYTHON ?= python3
BIN := .venv/bin

.PHONY: install demo test test-slow lint peers

install: .venv/.installed

.venv/.installed: requirements.txt pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --editable '.[dev]'
	touch $@

demo: install
	$(BIN)/accelerate launch --num_processes 1 --num_machines 1 --mixed_precision no --dynamo_backend no train_asr.py
	@echo "First run 'source .venv/bin/activate', which puts voxtrain on your PATH."

test: install
	$(BIN)/pytest -m 'not slow' -n 2 --dist loadscope

test-slow: install
	$(BIN)/pytest -m slow -n 2 --dist worksteal

# The other toolkits, for benchmarks/compare.py, on the same torch as ours.
peers: install
	$(BIN)/python -m venv .peers
	.peers/bin/python -m pip install --requirement benchmarks/peers.txt $$($(BIN)/python -m pip freeze | grep -E '^torch(audio)?==')

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy voxtrain train_*.py benchmarks
