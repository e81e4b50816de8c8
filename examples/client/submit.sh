#!/usr/bin/env bash
# Counts words with grpcurl:  submit.sh COORDINATOR_URL INPUT_URI
set -euo pipefail
address=${1#http://}

call() { grpcurl -plaintext -d "$2" "$address" "shardmill.v1.Jobs/$1"; }

settings=$(jq -n --arg input "$2" '{settings: {
  "mongo.input.uri": $input, "mongo.job.mapper": "wordcount", "mongo.job.reducer": "sum"}}')
job=$(call Submit "$settings")
call Watch "$job" | jq -s last >&2
call Results "$job" | jq -r '.json[]'
