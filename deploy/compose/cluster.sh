#!/usr/bin/env bash
# Starts the cluster of compose.yaml and waits until it can run jobs, or removes it with its data.
# docs/deployment.md lists the variables that it reads.
# Usage: cluster.sh up|down
set -euo pipefail
here=$(cd "$(dirname "$0")" && pwd)
# shellcheck source=deploy/compose/common.sh
source "$here/common.sh"

up() {
  "$here/image.sh" "$SHARDMILL_IMAGE"
  MONGO_IMAGE=${MONGO_IMAGE:-$("$here/base-image.sh" mongo:8.0)}
  export MONGO_IMAGE
  compose up --detach --no-build
  echo "Joining the shards, which run $MONGO_IMAGE, and loading the sample"
  await coordinator proxy config shard{0,1,2} mongos{0,1,2} worker{0,1,2} setup
}

suggest() {
  local url cli job="run examples/wordcount/wordcount.js --input $SAMPLE"
  url=$(coordinator_url)
  cli=${SHARDMILL_BINARY:-$(command -v shardmill || echo cargo run --release --package shardmill --)}
  cat <<MESSAGE

The cluster is ready, with its coordinator at $url and its web page at http://$(docker port "$(container coordinator)" 7080).
From the repository's root, count words with

  the command line:
    $cli $job --coordinator $url
  grpcurl and jq:
    examples/client/submit.sh $url $SAMPLE
  nothing but Docker:
    docker run --rm --network ${COMPOSE_PROJECT_NAME}_default -v "\$PWD/examples:/examples:ro" -w / $SHARDMILL_IMAGE \\
      $job --coordinator http://coordinator:7070

Applications and mongosh reach MongoDB through the proxy, at mongodb://$(docker port "$(container proxy)" 7017).
'make cluster-down' removes it.
MESSAGE
}

case ${1:-} in
  up)
    up
    suggest
    ;;
  # The data goes too, so there is nothing to drain or flush.
  down) compose --profile away down --volumes --remove-orphans --timeout 0 ;;
  *)
    echo "usage: $0 up|down" >&2
    exit 2
    ;;
esac
