PYTHON ?= python$(file < .python-version)
BIN := .venv/bin
INSTALL := $(BIN)/pip install --quiet --constraint constraints.txt --editable
# These need a quiet computer.
REAL_TIME := tests/slow/test_manuals_day.py tests/slow/test_wheel.py tests/slow/test_third_party_sensors.py \
	tests/slow/test_third_party_supplies.py tests/slow/test_demo.py
# The tests start hundreds of interpreters, and without cached bytecode each would compile all its imports.
unexport PYTHONDONTWRITEBYTECODE
# Two test workers fill both cores, so each uses one thread.
ONE_CORE := OMP_NUM_THREADS=1 OMP_WAIT_POLICY=PASSIVE LOKY_MAX_CPU_COUNT=1
# The longest first, so that both cores finish together.
LONGEST := tests/slow/test_training.py tests/slow/test_ring_solver.py tests/slow/test_image_training.py
COMPUTING := $(LONGEST) $(filter-out $(LONGEST) $(REAL_TIME),$(wildcard tests/slow/test_*.py))
MODELS := models/inspector_models/reference

.PHONY: install demo test test-faults test-browser lint test-slow test-vm bundle benchmark soak retrain

install: .venv/.installed

.venv/.installed: pyproject.toml constraints.txt
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(INSTALL) ".[test]"
	touch $@

.venv/.installed-all: .venv/.installed
	$(INSTALL) ".[test,lint,train,benchmark,peers]" --no-compile
	touch $@

demo: .venv/.installed
	$(BIN)/inspector demo

test: .venv/.installed
	$(ONE_CORE) $(BIN)/pytest --numprocesses 2 --dist loadfile

# The running service under each fault, in real time.
test-faults: .venv/.installed
	$(ONE_CORE) $(BIN)/pytest --numprocesses 2 --dist loadfile tests/faults

# The live page in Chromium, which has to be on the PATH with its chromedriver.
test-browser: .venv/.installed
	$(BIN)/pytest tests/browser

lint: .venv/.installed-all
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --num-workers 2
	$(BIN)/lint-imports

# Short forms of the solver and training suites, and the wheel installed outside the checkout.
test-slow: .venv/.installed-all
	$(ONE_CORE) $(BIN)/pytest --timeout 900 --numprocesses 2 --dist loadfile --no-loadscope-reorder $(COMPUTING)
	$(BIN)/pytest --timeout 900 $(REAL_TIME)

# The installed package under its unit, in QEMU. It needs root; see docs/reference/installing.md.
test-vm: .venv/.installed
	$(BIN)/pytest --timeout 1800 --exitfirst tests/vm

bundle:
	PYTHON=$(PYTHON) deploy/bundle.sh dist

benchmark: .venv/.installed-all
	$(BIN)/python benchmarks/live_cell.py
	$(BIN)/python benchmarks/commands.py large
	$(BIN)/python -m benchmarks.service
	$(BIN)/python -m benchmarks.latency
	$(BIN)/python -m benchmarks.page_scale
	$(BIN)/python -m benchmarks.report_scale
	$(BIN)/python benchmarks/calibration.py
	$(BIN)/python benchmarks/calibration_camera.py
	$(BIN)/python benchmarks/sizing_delay.py
	$(BIN)/python benchmarks/ring_field.py
	$(BIN)/python benchmarks/ring_scanning.py
	$(BIN)/python benchmarks/paper_slots.py
	$(BIN)/python benchmarks/ring_database.py
	$(BIN)/python benchmarks/optic_frame.py
	$(BIN)/python benchmarks/fusion.py
	$(BIN)/python benchmarks/polling.py
	$(BIN)/python benchmarks/faults.py
	$(BIN)/python benchmarks/crashes.py

# About an hour.
soak: .venv/.installed
	$(BIN)/python benchmarks/soak.py fast
	$(BIN)/python benchmarks/soak.py faults

# Replaces the shipped models.
retrain: .venv/.installed-all
	$(BIN)/inspector train ring --out $(MODELS)/ring/default
	rm -r $(MODELS)/ring/default/qualification
	$(BIN)/inspector train ring --paper-slots --out $(MODELS)/ring/paper-slots
	$(BIN)/inspector train optic --out $(MODELS)/optic/default
