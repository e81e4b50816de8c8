# What cluster.sh and test.sh share. They source it, after setting $here to this folder.
# shellcheck shell=bash

export COMPOSE_PROJECT_NAME=${COMPOSE_PROJECT_NAME:-shardmill} COMPOSE_FILE=${here:?}/compose.yaml
export SHARDMILL_IMAGE=${SHARDMILL_IMAGE:-shardmill:local}
# No name in it needs to resolve outside the cluster: only the coordinator and the workers connect.
export SAMPLE=mongodb://shard0:27017/demo.lines

fail() {
  echo "error: $*" >&2
  exit 1
}

docker info >/dev/null 2>&1 || fail "no Docker engine answers; start one, or try 'make sandbox', which needs none"
if docker compose version >/dev/null 2>&1; then
  compose() { docker compose "$@"; }
elif command -v docker-compose >/dev/null; then
  compose() { docker-compose "$@"; }
else
  fail "Docker Compose is missing: https://docs.docker.com/compose/install/"
fi

# Prints the id of a service's container. Asking Compose would take a second each time.
container() {
  docker ps --all --quiet --filter "label=com.docker.compose.project=$COMPOSE_PROJECT_NAME" \
    --filter "label=com.docker.compose.service=$1" --filter label=com.docker.compose.oneoff=False
}

# Waits until each service is healthy or, if it has no health check, has exited with success.
await() {
  local deadline=$((SECONDS + 300)) service id state
  local format='{{.State.Status}} {{with .State.Health}}{{.Status}}{{else}}{{.State.ExitCode}}{{end}}'
  for service; do
    id=$(container "$service")
    until state=$(docker inspect --format "$format" "$id") && [[ $state =~ ^(running healthy|exited 0)$ ]]; do
      if [[ $state != running* ]] || ((SECONDS > deadline)); then
        docker logs --tail 20 "$id" >&2
        fail "$service did not become ready: $state"
      fi
      sleep 0.5
    done
  done
}

coordinator_url() {
  echo "http://$(docker port "$(container coordinator)" 7070)"
}
