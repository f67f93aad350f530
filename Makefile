PYTHON ?= python3
VENV := .venv
PIP := $(VENV)/bin/python -m pip --disable-pip-version-check --quiet
ROS_TESTS := so106_bringup/test so106_ros/test

# The tests start some 150 processes, and each would compile the source again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: setup demo test lint lock

setup: $(VENV)/installed

# pip, not `uv sync`: a second sync takes parts of the ROS wheels for strays and deletes rclpy.
$(VENV)/installed: requirements.lock pyproject.toml
	@$(PYTHON) -c 'import sys; sys.exit(None if (3, 10) <= sys.version_info[:2] <= (3, 12) else "so106 needs Python 3.10 to 3.12: run make PYTHON=python3.12")'
	@echo "Installing into $(VENV). This takes a few minutes, once."
	test -x $(VENV)/bin/pip || $(PYTHON) -m venv $(VENV)
	$(PIP) install --require-hashes --no-deps -r requirements.lock
	$(PIP) install --no-deps --no-build-isolation --editable .
	touch $@

demo: setup
	$(VENV)/bin/so106 demo

# The tests on ROS mostly wait on the clock. They go last, when the rest has compiled the kernels.
# A file shares one stack, so it stays on one worker. Only test_up.py asks for real-time priority.
test: setup
	$(VENV)/bin/python -m pytest -n 2 --dist worksteal $(filter-out $(ROS_TESTS),$(wildcard */test))
	$(VENV)/bin/python -m pytest -n 2 --dist loadfile $(ROS_TESTS)

lint: setup
	$(VENV)/bin/ruff check .
	$(VENV)/bin/ruff format --check .
	$(VENV)/bin/mypy so106_*/so106_* lerobot_robot_so106/lerobot_robot_so106
	$(VENV)/bin/lint-imports

# Needs uv. The lock holds versions and hashes, and no download addresses.
lock:
	uv pip compile pyproject.toml --extra ros --group dev --universal --python-version 3.10 \
		--generate-hashes --no-header --no-annotate --quiet -o requirements.lock
