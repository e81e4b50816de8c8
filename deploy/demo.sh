#!/usr/bin/env bash
# Counts words on a sandbox cluster or, without MongoDB, in a file. It expects shardmill on PATH.
set -euo pipefail
cd "$(dirname "$0")/.."
job=examples/wordcount/wordcount.js

show() {
  printf '\n$ %s\n' "$*"
  "$@"
}

if [[ ${1:-} == --inside ]]; then
  show shardmill explain $job --input "$MONGOS/demo.lines"
  show shardmill run $job --input "$MONGOS/demo.lines" --output "$MONGOS/demo.counts"
  printf '\nThe ten commonest words, from demo.counts:\n'
  shardmill run --input "$MONGOS/demo.counts" -D 'mongo.input.sort={value: -1}' -D mongo.input.limit=10 2>/dev/null
elif mongodb=$(deploy/mongodb.sh); then
  PATH=$mongodb:$PATH exec shardmill sandbox -- deploy/demo.sh --inside
else
  echo "Meanwhile, here is the same job over a file."
  SHARDMILL_COORDINATOR='' show shardmill run $job --input examples/wordcount/lines.json
fi
