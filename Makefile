# Each target sets up what it needs. ARGS goes to ansible-playbook or to pytest.
#
#   make validate                       this machine, at the quick level
#   make validate INVENTORY=hosts       a fleet, at the level that its inventory sets
#   make validate ARGS='-e gpu_validate_level=standard'
#   make test ARGS='-k memtest'

PYTHON ?= python3
# These two are set here so that a shell variable of the same name cannot choose the fleet by accident.
INVENTORY =
ARGS =

DEV = .venv/bin
PYTEST = -m pytest -n auto
SYSTEM = scripts/system_packages.sh

# ansible-core imports a cipher that the newest cryptography has deprecated.
NO_DSA = ignore:DSA is deprecated
export PYTHONWARNINGS := $(or $(PYTHONWARNINGS),$(NO_DSA))

# The tests start Python thousands of times. Without bytecode, compiling is a good part of their time.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: validate test test-slow test-gpu test-oldest test-newest lint demo docs dist

validate: .venv-run/ready
	@.venv-run/bin/python -m scripts.validate "$(INVENTORY)" $(ARGS)

test: .venv/ready
	@$(SYSTEM) opencl sshd
	$(DEV)/python $(PYTEST) --dist worksteal -m "not slow" $(ARGS)

# tests/conftest.py sets the groups and their order.
test-slow: .venv/ready
	@$(SYSTEM) opencl sshd
	$(DEV)/python $(PYTEST) --dist loadgroup --no-loadscope-reorder -m slow $(ARGS)

# One at a time: each test wants the GPUs to itself.
test-gpu: .venv/ready
	$(DEV)/python -m pytest tests/gpu $(ARGS)

# The oldest and the newest ansible-core. The newest needs a PYTHON that it supports.
test-oldest test-newest: test-%: .venv-%/ready
	@$(SYSTEM) opencl sshd
	.venv-$*/bin/python $(PYTEST) --dist worksteal -m versions tests/integration $(ARGS)

lint: .venv/ready-lint
	$(DEV)/ruff check .
	$(DEV)/ruff format --check .
	$(DEV)/mypy -p ansible_collections.fleetcheck.gpu.plugins
	$(DEV)/mypy benchmarks scripts hatch_build.py
	$(DEV)/python -m scripts.lint_collection

demo: .venv/ready
	$(DEV)/python -m scripts.demo $(ARGS)

docs: .venv/ready
	$(DEV)/python -m scripts.reference

dist: .venv-run/ready
	.venv-run/bin/ansible-galaxy collection build --force --output-path dist
	.venv-run/bin/python -m pip wheel --quiet --quiet --disable-pip-version-check --no-deps --wheel-dir dist .

# Installs the checkout, and the requirement files among the prerequisites, into the target's environment.
# The second --quiet keeps pip to its errors.
define environment
	@echo "Setting up $(@D) ..."
	@test -x $(@D)/bin/pip || scripts/make_venv.sh "$(PYTHON)" $(@D)
	@$(@D)/bin/python -m pip install --quiet --quiet --disable-pip-version-check -e . $(addprefix -r ,$(filter %.txt,$^))
	@touch $@
endef

TESTING = pyproject.toml requirements/test.txt $(wildcard requirements/report.txt)

# The guides tell users to activate this environment, so its activate script gets the filter for warnings too.
.venv-run/ready: pyproject.toml
	$(environment)
	@grep -q PYTHONWARNINGS $(@D)/bin/activate || echo 'export PYTHONWARNINGS="$${PYTHONWARNINGS:-$(NO_DSA)}"' >>$(@D)/bin/activate

.venv/ready: $(TESTING)
	$(environment)

.venv/ready-lint: requirements/lint.txt .venv/ready
	$(environment)

.venv-oldest/ready .venv-newest/ready: .venv-%/ready: requirements/ansible-%.txt $(TESTING)
	$(environment)
