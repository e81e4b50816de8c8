#!/usr/bin/env bash
# Counts words on the Compose cluster with the workers beside their shards, with one stopped, and with all elsewhere.
# Each answer is checked against MongoDB's own, and each receipt against the bytes that the hosts sent.
set -euo pipefail
shopt -s inherit_errexit
here=$(cd "$(dirname "$0")" && pwd)
# A name of its own and any free port leave the cluster of `make cluster` alone.
export COMPOSE_PROJECT_NAME=shardmill-test-$$ SHARDMILL_IMAGE=shardmill:test-$$
export CLUSTER_PORT="" CLUSTER_HTTP_PORT="" CLUSTER_PROXY_PORT=""
# shellcheck source=deploy/compose/common.sh
source "$here/common.sh"

for tool in jq grpcurl; do
  command -v $tool >/dev/null || PATH=$("$here/../conda-tool.sh" $tool):$PATH || fail "this test needs $tool"
done
work=$(mktemp -d)
passed=0

clean_up() {
  local status=$?
  set +e
  ((status == 0)) || compose logs --no-color --tail 15 coordinator worker{0,1,2} >&2
  "$here/cluster.sh" down >"$work/down.log" 2>&1 || { cat "$work/down.log" >&2 && status=1; }
  docker rmi "$SHARDMILL_IMAGE" >/dev/null 2>&1
  rm -r "$work"
  echo "cluster: $passed passed, $((status != 0)) failed"
  exit "$status"
}
trap clean_up EXIT
trap 'exit 130' INT TERM HUP

# check CLAIM COMMAND...
check() {
  "${@:2}" || fail "not true: $1"
  echo "ok: $1"
  passed=$((passed + 1))
}

# holds RUN JQ_CONDITION: whether it is true of that run's receipt.
holds() {
  jq --exit-status "$2" "$work/$1.json" >/dev/null || { cat "$work/$1.json" >&2 && return 1; }
}

# The image's own binary, but run outside the cluster's network, and without any token or TLS that the caller has set.
# With the default locality wait, a busy machine would send some tasks away, and the figures would vary.
count_words() {
  timeout 240 env -i "$work/shardmill" run "$here/../../examples/wordcount/wordcount.js" --json --coordinator "$url" \
    --input "$SAMPLE" --output "$1" -D mongo.input.split_size=1 -D shardmill.locality.wait=unlimited
}

mongo_eval() { docker exec "$(container shard0)" mongosh --quiet --norc demo --eval "$1"; }
print_counts() { mongo_eval "$1.forEach(row => print(row._id + ' ' + row.value))" | sort; }

# Whatever crosses between hosts is sent by exactly one of them. What stays on a host goes by loopback.
bytes_sent() {
  local host
  for host in "${hosts[@]}"; do
    docker exec "$(container "$host")" cat /sys/class/net/eth0/statistics/tx_bytes | jq "{$host: .}"
  done | jq --slurp add
}

# measure RUN: counts words into demo.RUN, and keeps the receipt, with each host's bytes added as "sent".
measure() {
  local before receipt after
  before=$(bytes_sent)
  receipt=$(count_words "${SAMPLE%.*}.$1")
  after=$(bytes_sent)
  jq --argjson before "$before" --argjson after "$after" \
    '.sent = ($after | with_entries(.value -= $before[.key]))' <<<"$receipt" >"$work/$1.json"
  check "$1: the counts are MongoDB's own" diff "$work/expected" <(print_counts "db.getCollection('$1').find()")
  check "$1: every document was mapped once" holds "$1" ".input_documents == $documents"
}

drain() {
  compose stop "$@"
  local worker
  for worker; do check "$worker exits 0 on SIGTERM" test "$(docker wait "$(container "$worker")")" = 0; done
}

"$here/cluster.sh" up
url=$(coordinator_url)
docker cp "$(container coordinator):/usr/local/bin/shardmill" "$work/shardmill"
hosts=(coordinator config shard{0,1,2})

identity() { compose ps --quiet | sort && mongo_eval 'print(db.getCollectionInfos({name: "lines"})[0].info.uuid)'; }
first=$(identity)
"$here/cluster.sh" up >"$work/again.log" 2>&1 || fail "the second start failed: $(cat "$work/again.log")"
check "starting again keeps the containers and the data" test "$first" = "$(identity)"
check "Shardmill does not run as root" test "$(docker exec "$(container worker0)" id -u)" -gt 0

documents=$(mongo_eval 'print(db.lines.countDocuments({}))')
# shellcheck disable=SC2016 # The dollars are MongoDB's.
print_counts 'db.lines.aggregate([{$project: {word: {$split: ["$x", " "]}}}, {$unwind: "$word"},
  {$group: {_id: "$word", value: {$sum: 1}}}])' >"$work/expected"
check "MongoDB finds words in the sample" grep --quiet '^mill [1-9]' "$work/expected"
"$here/../../examples/client/submit.sh" "$url" "$SAMPLE" 2>"$work/grpcurl.log" >"$work/rows" ||
  fail "grpcurl failed: $(cat "$work/grpcurl.log")"
check "grpcurl gets the same counts" diff "$work/expected" <(jq -r '"\(._id) \(.value)"' "$work/rows" | sort)

measure local
check "local: the receipt has every split as local" holds local '.local_splits == .splits and .not_local == []'

drain worker1
measure stopped
check "stopped: the receipt has every split as local but those of shard1, and says why" holds stopped \
  '.local_splits > 0 and .not_local == ["\(.splits - .local_splits) splits of shard1: no worker that could take the job was running on shard1"]'
check "stopped: the counters agree that only shard1 sent its documents" \
  holds stopped '.sent | .shard1 > 5 * ([.shard0, .shard2] | max)'

drain worker0 worker2
compose --profile away up --detach --no-build --no-deps away{0,1,2}
await away{0,1,2}
hosts+=(away{0,1,2})
measure away
check "away: the receipt has no split as local" holds away '.local_splits == 0 and (.not_local | length) == 3'

echo
jq -r '"\(.output | split(".") | last): \(.sent | add) bytes between hosts in \(.seconds) s, " +
  "\(.local_splits) of \(.splits) splits local\n  \(.sent)"' "$work"/{local,stopped,away}.json
saved=$(jq --slurp 'map(.sent | add) | 1000 * (1 - .[0] / .[1]) | floor / 10' "$work"/{local,away}.json)
check "locality removes at least 95% of the bytes between hosts: $saved%" holds local "$saved >= 95"
