# Each target sets up its own environment under .venv/. It needs only Python and make.
PYTHON ?= python3
# The ends of the supported range, for `make matrix`: on the PATH, or installed by pyenv.
find_python = $(firstword $(wildcard $(or $(PYENV_ROOT),$(HOME)/.pyenv)/versions/$(1).*/bin/python) python$(1))
OLDEST_PYTHON ?= $(call find_python,3.10)
NEWEST_PYTHON ?= $(call find_python,3.13)
ENVS ?= .venv
BENCHMARKS ?= $(shell grep -l __main__ benchmarks/*.py)
DEV_EXTRAS = test,dev

# Two workers with one thread each are faster than one worker with two.
PYTEST = -m pytest -q -n 2 $(ARGS)
ONE_THREAD = OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1
# Every `name>=version` of setup.cfg, as `name==version`.
LOWER_BOUNDS = $(shell sed -nE 's/^(.* )?([a-z][a-z-]*)(\[.*\])?>=([0-9.]+)$$/\2==\4/p' setup.cfg)

# $(call environment,python,name,requirements)
define environment
	$(1) -m venv --clear $(ENVS)/$(2)
	$(ENVS)/$(2)/bin/python -m pip install --quiet $(3)
endef

.PHONY: demo test lint docs recipes bench matrix installs clean

demo: $(ENVS)/demo/ready
	$(ENVS)/demo/bin/python docs/demo.py

test: $(ENVS)/dev/ready
	$(ONE_THREAD) $(ENVS)/dev/bin/python $(PYTEST)

lint: $(ENVS)/dev/ready
	$(ENVS)/dev/bin/ruff check .
	$(ENVS)/dev/bin/ruff format --check .
	$(ENVS)/dev/bin/mypy

docs: $(ENVS)/dev/ready
	$(ENVS)/dev/bin/sphinx-build -q -E -W --keep-going docs docs/_build/html

recipes: $(ENVS)/recipes/ready
	$(ONE_THREAD) $(ENVS)/recipes/bin/python -m pytest -q -m recipes tests/test_docs.py

bench: $(ENVS)/bench/ready
	set -e; for script in $(BENCHMARKS); do echo "## $$script"; $(ENVS)/bench/bin/python $$script; done

# The tests with exactly the lower bounds, then with the newest of everything.
matrix:
	$(call environment,$(OLDEST_PYTHON),oldest,-e '.[test]' $(LOWER_BOUNDS))
	$(ONE_THREAD) $(ENVS)/oldest/bin/python $(PYTEST)
	$(call environment,$(NEWEST_PYTHON),newest,-e '.[test]')
	$(ONE_THREAD) $(ENVS)/newest/bin/python $(PYTEST)

# The wheel, the sdist and the last commit each run the demo outside the checkout, with no extra.
installs: $(ENVS)/dev/ready
	$(ENVS)/dev/bin/python .ci/check_installs.py

clean:
	rm -rf .venv build dist docs/_build *.egg-info .mypy_cache .pytest_cache .ruff_cache

$(ENVS)/demo/ready: setup.cfg
	$(call environment,$(PYTHON),demo,-e .)
	touch $@

$(ENVS)/dev/ready: setup.cfg
	$(call environment,$(PYTHON),dev,-e '.[$(DEV_EXTRAS)]')
	touch $@

$(ENVS)/recipes/ready: setup.cfg
	$(call environment,$(PYTHON),recipes,-e '.[recipes]')
	touch $@

$(ENVS)/bench/ready: setup.cfg
	$(call environment,$(PYTHON),bench,-e '.[bench]')
	touch $@
