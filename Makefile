RELEASE := $(abspath $(or $(CARGO_TARGET_DIR),target))/release
# Runs the rest of a recipe's line with mongod and mongos on PATH.
WITH_MONGODB = mongodb=$$(deploy/mongodb.sh) && PATH="$(RELEASE):$$mongodb:$$PATH"
VENV := $(abspath .tools/venv)

.PHONY: build demo sandbox test test-rust test-python venv wheel chaos lint bench cluster cluster-down test-cluster dist

build:
	cargo build --release --locked --package shardmill

demo: build
	@PATH="$(RELEASE):$$PATH" deploy/demo.sh

# A shell with shardmill on PATH and a cluster to try it on. Leaving the shell removes the cluster.
sandbox: build
	@$(WITH_MONGODB) shardmill sandbox -- "$${SHELL:-sh}"

test: test-rust test-python

# The first line builds the examples, which the tests run. TESTS=word runs only the tests with that in their name.
test-rust: $(VENV)/bin/python
	cargo build --workspace --all-targets --locked
	mongodb=$$(deploy/mongodb.sh) && PATH="$(VENV)/bin:$$mongodb:$$PATH" cargo test --workspace --locked --no-fail-fast -- $(TESTS)

test-python: venv
	$(WITH_MONGODB) "$(VENV)/bin/pytest" -k '$(TESTS)'

# The package, installed as a user's would be but with a debug build, and the tools that check it.
venv: $(VENV)/bin/python
	MATURIN_PEP517_ARGS='--profile dev' "$(VENV)/bin/pip" install --quiet --disable-pip-version-check '.[dev]'

# What a worker needs for stages in Python.
$(VENV)/bin/python:
	python3 -m venv "$(VENV)"
	"$(VENV)/bin/pip" install --quiet --disable-pip-version-check pymongo cloudpickle

wheel:
	python3 -m pip wheel --no-deps --wheel-dir target/dist .

chaos:
	$(WITH_MONGODB) SHARDMILL_CHAOS_JOBS=$${SHARDMILL_CHAOS_JOBS:-100} \
		cargo test --workspace --locked --test cluster -- faults::chaos --nocapture

lint: venv
	cargo fmt --all --check
	cargo clippy --workspace --all-targets --locked -- -D warnings
	git ls-files '*.sh' .ci/run | xargs shellcheck
	"$(VENV)/bin/ruff" check
	"$(VENV)/bin/ruff" format --check
	"$(VENV)/bin/mypy" clients/python/shardmill languages/python bench examples
	deploy/validate.sh

# BENCH='words --runs 5' passes arguments; see BENCH=--help.
bench: venv
	cargo build --release --locked --package shardmill --package shardmill-bench
	mongodb=$$(deploy/mongodb.sh) && PATH="$(VENV)/bin:$$mongodb:$$PATH" "$(RELEASE)/shardmill-bench" $(BENCH)

cluster:
	deploy/compose/cluster.sh up

cluster-down:
	deploy/compose/cluster.sh down

test-cluster:
	deploy/compose/test.sh

dist: build
	deploy/dist.sh "$(RELEASE)/shardmill"
