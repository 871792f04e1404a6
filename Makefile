# Each target does its own set-up, on Debian or Ubuntu. Elsewhere, `make demo` plays a simulation.
#
#   make demo [SCENARIOS="leaked-instances"] [SLURM=24.11] [DASHBOARD=1] [REAL_SITE=1]
#   make test [PYTEST="-k orphan"] [SLURM=24.11] [RERUN=0]
#   make test-lengthy, make test-installs, make bench, make soak, make bundle [EXTRAS=ec2]

BIN := .venv/bin
WHY_ROOT := to run real Slurm daemons in namespaces of their own
# Labs mostly sleep, so more of them run at once than there are cores.
WORKERS ?= $(shell workers=$$((4 * $$(nproc))); echo $$((workers < 16 ? workers : 16)))
ifdef SLURM
export NODETENDER_LAB_SLURM := $(SLURM)
endif

.PHONY: demo test test-lengthy test-installs lint bench soak bundle lock

demo:
	@DASHBOARD="$(DASHBOARD)" REAL_SITE="$(REAL_SITE)" scripts/demo "$(WHY_ROOT)" $(SCENARIOS)

test: lint
	@scripts/as-root "$(WHY_ROOT)" scripts/run-tests $(WORKERS) -m 'not lengthy' $(PYTEST)

test-lengthy:
	@scripts/set-up test
	@scripts/set-up snakemake
	@scripts/set-up parallelcluster
	@scripts/as-root "$(WHY_ROOT)" scripts/run-tests $(WORKERS) -m lengthy $(PYTEST)

test-installs:
	@scripts/test-installs

lint:
	@scripts/set-up test
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo

bench:
	@scripts/set-up test
	@scripts/set-up parallelcluster
	@scripts/as-root "$(WHY_ROOT)" benchmarks/run

soak:
	@scripts/set-up test
	@scripts/as-root "$(WHY_ROOT)" $(BIN)/python -m benchmarks.soak

bundle:
	@scripts/make-bundle $(EXTRAS)

lock:
	uv pip compile --universal --python-version 3.11 --all-extras --group dev pyproject.toml \
		--no-header --no-annotate -o requirements.lock
	printf '%s\n' snakemake snakemake-executor-plugin-slurm | uv pip compile --universal --python-version 3.11 - \
		--no-header --no-annotate -o requirements-snakemake.lock
	echo aws-parallelcluster-node==3.15.1 | uv pip compile --universal --python-version 3.11 - \
		--no-header --no-annotate -o requirements-parallelcluster.lock
