BIN := .venv/bin

# The tests start Upslope hundreds of times, and several at once.
unexport PYTHONDONTWRITEBYTECODE
pytest: export OPENBLAS_NUM_THREADS = 1

.PHONY: demo test pytest check

demo: .venv/demo.done
	$(BIN)/upslope demo $(ARGS)

# The type checker has one core to itself for half a minute, so the tests start beside it.
test: .venv/test.done
	$(MAKE) -j 2 check pytest

pytest: .venv/test.done
	scripts/run-tests $(ARGS)

check: .venv/test.done
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

.venv/%.done: pyproject.toml constraints.txt scripts/set-up
	scripts/set-up $*
	touch $@
