TARGET := $(abspath $(or $(CARGO_TARGET_DIR),target))
RELEASE := $(TARGET)/release
VENV := $(abspath .tools/venv)
LINTERS := $(abspath .tools/linters)
CONNECTOR := $(abspath .tools/spark-connector)
CASSANDRA_PEERS := $(abspath .tools/cassandra-peers)
NODE_CLIENTS := $(abspath .tools/node-clients)
JAVA_DRIVER := $(abspath .tools/java-driver)
HADOOP := $(abspath .tools/hadoop)
HADOOP_EXAMPLES := $(abspath .tools/hadoop-examples)
DRIVER_JARS := $(foreach name,bson mongodb-driver-core mongodb-driver-sync,org.mongodb:$(name):5.15.0)
PIP_INSTALL := pip install --quiet --disable-pip-version-check
TEST_TOOLS := mongod python3 chromium grpcurl javac jq mongodump mvn node openssl ps weed
# Most of a test's time goes to waiting for servers and timers, so more run at once than there are cores.
export RUST_TEST_THREADS ?= 4

# Starts a line of a recipe that needs these programs. Those that are missing are installed under .tools/.
with = PATH=$$(deploy/tools.sh $(1)) &&
# Puts these artifacts of Maven's beside the recipe's target, and then makes that.
fetch_jars = $(call with,javac mvn) for artifact in $(1); do \
	mvn -q -B dependency:copy -Dartifact=$$artifact -DoutputDirectory="$(@D)" || exit; done && touch "$@"
CARGO_TEST = $(call with,$(TEST_TOOLS)) PATH="$(VENV)/bin:$$PATH" cargo test --workspace --locked --no-fail-fast

.PHONY: build demo sandbox test test-rust test-python venv wheel chaos simulate differential lint bench cluster cluster-down test-cluster dist

build:
	cargo build --release --locked --package shardmill

demo: build
	@PATH="$(RELEASE):$$PATH" deploy/demo.sh

# A shell with shardmill on PATH and a cluster to try it on. Leaving the shell removes the cluster.
sandbox: build
	@$(call with,mongod) PATH="$(RELEASE):$$PATH" shardmill sandbox -- "$${SHELL:-sh}"

test: test-rust test-python

# The first line builds the examples, which the tests run. TESTS=word runs only the tests with that in their name.
test-rust: $(VENV)/ready $(NODE_CLIENTS)/ready $(JAVA_DRIVER)/ready $(HADOOP_EXAMPLES)/ready
	cargo build --workspace --all-targets --locked
	$(CARGO_TEST) --lib --bins -- $(TESTS)
	$(CARGO_TEST) --doc -- $(TESTS)
	$(CARGO_TEST) --test '*' -- $(TESTS)

test-python: venv
	$(call with,$(TEST_TOOLS)) "$(VENV)/bin/pytest" -k '$(TESTS)'

# The package, installed as a user's would be but with a debug build.
venv: $(VENV)/ready
	MATURIN_PEP517_ARGS='--profile dev' "$(VENV)"/bin/$(PIP_INSTALL) '.[dev]'

# What a worker needs for stages in Python, and other readers and writers of Parquet.
$(VENV)/ready:
	$(call with,python3) python3 -m venv "$(VENV)"
	"$(VENV)"/bin/$(PIP_INSTALL) pymongo cloudpickle duckdb pyarrow
	touch "$@"

# Real clients for the proxy's tests. Mongoose 6 is the last that has mapReduce.
$(NODE_CLIENTS)/ready:
	$(call with,node) npm install --prefix "$(NODE_CLIENTS)" --silent --no-audit --no-fund --ignore-scripts \
		--omit=optional mongosh@2.12.0 mongoose@6.13.15
	touch "$@"

$(JAVA_DRIVER)/ready:
	$(call fetch_jars,$(DRIVER_JARS))

$(HADOOP_EXAMPLES)/ready:
	$(call fetch_jars,org.apache.hadoop:hadoop-mapreduce-examples:3.3.6)

$(HADOOP)/ready: $(wildcard languages/java/*/pom.xml)
	rm -rf "$(@D)"
	$(call with,javac mvn) for pom in $^; do mvn -q -B -f $$pom '-P!hadoop' dependency:copy-dependencies \
		-DincludeScope=runtime -DoutputDirectory="$(@D)" || exit; done && touch "$@"

# Our Java is compiled against Spark's libraries.
$(VENV)/has-spark: $(VENV)/ready
	"$(VENV)"/bin/$(PIP_INSTALL) 'pyspark>=4,<5'
	touch "$@"

# The linters, and the typed libraries that mypy checks our calls against. Nothing is compiled for them.
$(LINTERS)/ready:
	$(call with,python3) python3 -m venv "$(LINTERS)"
	"$(LINTERS)"/bin/$(PIP_INSTALL) 'mypy==2.5.*' 'ruff==0.17.*' pymongo numpy
	touch "$@"

wheel:
	python3 -m pip wheel --no-deps --wheel-dir target/dist .

chaos:
	$(call with,mongod) SHARDMILL_CHAOS_JOBS=$${SHARDMILL_CHAOS_JOBS:-100} \
		cargo test --workspace --locked --test cluster -- faults::chaos --nocapture

# SHARDMILL_SEEDS is for each of the simulation's scenarios.
simulate:
	SHARDMILL_SEEDS=$${SHARDMILL_SEEDS:-166667} cargo test --workspace --locked --lib \
		--config profile.dev.package.shardmill-coordinator.opt-level=3 -- simulation --nocapture

differential:
	$(call with,mongod) SHARDMILL_SEEDS=$${SHARDMILL_SEEDS:-100} \
		cargo test --workspace --locked --test cluster -- generated:: --nocapture
	SHARDMILL_SEEDS=$${SHARDMILL_SEEDS:-100} cargo test --workspace --locked --lib -- generated_scripts --nocapture

# The two kinds of Java warning that are left out are about the libraries' own jars.
lint: $(LINTERS)/ready $(VENV)/has-spark $(JAVA_DRIVER)/ready $(HADOOP)/ready
	cargo fmt --all --check
	cargo clippy --workspace --all-targets --locked -- -D warnings
	$(call with,shellcheck) git ls-files '*.sh' .ci/run | xargs shellcheck
	$(call with,javac) javac -Xlint:all,-path,-classfile -Werror --release 17 -proc:none -d "$(TARGET)/java" \
		-cp "$$(echo "$(VENV)"/lib/python*/site-packages/pyspark/jars)/*" clients/python/shardmill/spark/java/*.java
	$(call with,javac) javac -Xlint:all,-classfile -Werror --release 17 -d "$(TARGET)/java" \
		-cp "$(JAVA_DRIVER)/*" tests/proxy/applications/*.java
	$(call with,javac) javac -Xlint:all,-path,-classfile -Werror --release 17 -proc:none -d "$(TARGET)/java" \
		-cp "$(HADOOP)/*" $$(find languages/java examples/java tests/java -name '*.java')
	"$(LINTERS)/bin/ruff" check
	"$(LINTERS)/bin/ruff" format --check
	"$(LINTERS)/bin/mypy" clients/python/shardmill languages/python bench examples .ci/layout.py
	"$(LINTERS)/bin/python" .ci/layout.py
	$(call with,python3) deploy/validate.sh

# BENCH='words --runs 5' passes arguments; see BENCH=--help.
bench: venv $(if $(findstring spark-connector,$(BENCH)),$(CONNECTOR)/ready) $(if $(filter --cassandra,$(BENCH)),$(CASSANDRA_PEERS)/ready)
	$(if $(findstring --export,$(BENCH)),"$(VENV)"/bin/$(PIP_INSTALL) pymongoarrow)
	cargo build --release --locked --package shardmill --package shardmill-bench
	$(call with,mongod javac mongoexport mvn) PATH="$(VENV)/bin:$$PATH" SPARK_CONNECTOR_JARS="$(CONNECTOR)" \
		DSBULK_JAR="$$(echo "$(CASSANDRA_PEERS)"/dsbulk-*.jar)" SPARK_3_PYTHON="$(CASSANDRA_PEERS)/bin/python" \
		SPARK_CASSANDRA_JAR="$$(echo "$(CASSANDRA_PEERS)"/spark-*.jar)" \
		"$(RELEASE)/shardmill-bench" $(BENCH)

# MongoDB's Spark connector and its driver, which the benchmark compares with.
$(CONNECTOR)/ready:
	$(call fetch_jars,org.mongodb.spark:mongo-spark-connector_2.13:10.5.0 $(DRIVER_JARS))

# DSBulk, and Spark's connector for Cassandra with the Spark 3.5 that it needs.
$(CASSANDRA_PEERS)/ready:
	$(call with,python3) python3 -m venv "$(@D)"
	"$(@D)"/bin/$(PIP_INSTALL) 'pyspark==3.5.*'
	$(call fetch_jars,com.datastax.oss:dsbulk-distribution:1.11.0 com.datastax.spark:spark-cassandra-connector-assembly_2.12:3.5.1)

cluster:
	deploy/compose/cluster.sh up

cluster-down:
	deploy/compose/cluster.sh down

test-cluster:
	deploy/compose/test.sh

dist: build
	deploy/dist.sh "$(RELEASE)/shardmill"
