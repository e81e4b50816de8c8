RELEASE := $(abspath $(or $(CARGO_TARGET_DIR),target))/release
# Runs the rest of a recipe's line with mongod and mongos on PATH.
WITH_MONGODB = mongodb=$$(deploy/mongodb.sh) && PATH="$(RELEASE):$$mongodb:$$PATH"

.PHONY: build demo sandbox test chaos lint bench cluster cluster-down test-cluster dist

build:
	cargo build --release --locked --package shardmill

demo: build
	@PATH="$(RELEASE):$$PATH" deploy/demo.sh

# A shell with shardmill on PATH and a cluster to try it on. Leaving the shell removes the cluster.
sandbox: build
	@$(WITH_MONGODB) shardmill sandbox -- "$${SHELL:-sh}"

# The first line builds the examples, which the tests run. TESTS=word runs only the tests with that in their name.
test:
	cargo build --workspace --all-targets --locked
	$(WITH_MONGODB) cargo test --workspace --locked --no-fail-fast -- $(TESTS)

chaos:
	$(WITH_MONGODB) SHARDMILL_CHAOS_JOBS=$${SHARDMILL_CHAOS_JOBS:-100} \
		cargo test --workspace --locked --test cluster -- faults::chaos --nocapture

lint:
	cargo fmt --all --check
	cargo clippy --workspace --all-targets --locked -- -D warnings
	git ls-files '*.sh' .ci/run | xargs shellcheck
	ruff check --no-cache --line-length 120 bench examples
	mypy --strict --ignore-missing-imports --cache-dir /dev/null bench/spark.py examples/enron
	deploy/validate.sh

# BENCH='words --runs 5' passes arguments; see BENCH=--help.
bench:
	cargo build --release --locked --package shardmill --package shardmill-bench
	$(WITH_MONGODB) shardmill-bench $(BENCH)

cluster:
	deploy/compose/cluster.sh up

cluster-down:
	deploy/compose/cluster.sh down

test-cluster:
	deploy/compose/test.sh

dist: build
	deploy/dist.sh "$(RELEASE)/shardmill"
