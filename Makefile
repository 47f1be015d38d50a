# docs/design/development.md explains these targets. Each installs what it needs, and says so.
export PATH := $(CURDIR)/.venv/bin:$(PATH)
# Many tests run a command, which without its bytecode would compile the source at each start.
unexport PYTHONDONTWRITEBYTECODE
VENV := .venv/installed
# `make test LAB=exec` uses the lab that `python -m lab up` left running, and boots none.
LAB ?= run
IN_LAB := python -m lab $(LAB) --
PYTEST := pytest -q -ra --durations=15 -p no:cacheprovider
# Two jobs at a time. Each one's output comes in one piece, and a failure hides no other.
PAIR := --no-print-directory --jobs=2 --keep-going --output-sync=target
BENCH ?= $(filter-out _%,$(basename $(notdir $(wildcard lab/bench/*.py))))
PROTOS := $(shell find agent cni dra drayard gpu lvm -name '*.proto')

.PHONY: help demo lab check test slow bench soak fuzz proto schema reference setup tools lint unit \
	cluster lanes lane-vm lane-namespaces lane-local lane-disruptive

help:
	@sed -n 's/^\([a-z]*\):.*## /make \1\t/p' Makefile

demo: $(VENV) ## give a pod a GPU, a NIC and a volume, on a throwaway cluster (root)
	@$(IN_LAB) python -m lab.demo

lab: $(VENV) ## a shell with that cluster, which ends with the shell (root)
	@$(IN_LAB) bash --rcfile lab/scripts/bashrc

check: tools ## the linters, the type checker and the tests that need no root
	@$(MAKE) $(PAIR) lint unit

test: setup ## the checks and the tests, as CI runs them (root)
	@$(MAKE) $(PAIR) cluster lint

slow: setup ## the tests that `make test` has no time for (root)
	@$(IN_LAB) $(PYTEST) -m slow

bench: setup ## the benchmarks; BENCH=NAME runs one (root)
	@$(IN_LAB) sh -ec 'for name in $(BENCH); do echo "== $$name"; python -m lab.bench.$$name; done'

soak: setup ## random claims, kills and audits for a long time (root)
	@$(IN_LAB) python -m lab.soak $(SOAK)

fuzz: $(VENV) ## atheris on each parser for ten minutes; FUZZ= passes it options
	@python -m pip install --quiet atheris==3.0.0
	python -m lab.fuzz $(FUZZ)

proto: $(VENV) ## generate the code for the .proto files again
	python -m grpc_tools.protoc -I. --python_out=. --mypy_out=. $(PROTOS)

schema: $(VENV) ## generate the chart's schema of the config files again
	python -m deploy.values_schema

reference: $(VENV) ## generate the manual's pages of config keys, chart values, commands and CRDs again
	python -m docs.generator

$(VENV): requirements-dev.lock pyproject.toml
	@lab/scripts/make-venv
	@touch $@

setup: $(VENV)
	@python -m lab setup

tools: $(VENV)
	@python -m lab setup --no-root

lint: $(VENV)
	ruff format --check .
	ruff check .
	lint-imports
	mypy

unit: $(VENV)
	$(PYTEST) -m "not root and not cluster"

cluster:
	@+MAKEFLAGS= $(IN_LAB) make --no-print-directory lanes

# Each starts when a core is free. The emulated VM is the longest, and any third lane would slow it.
# The disruptive tests mostly wait, so those that need no cluster run beside them.
lanes:
	@$(MAKE) $(PAIR) lane-vm lane-namespaces lane-local lane-disruptive

lane-vm:
	$(PYTEST) -m "vm and not disruptive and not slow"

lane-namespaces:
	$(PYTEST) -m "cluster and not vm and not disruptive and not slow"

lane-local:
	$(PYTEST) -m "not cluster"

lane-disruptive:
	$(PYTEST) -m "disruptive and not slow"
