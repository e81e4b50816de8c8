# Three Cassandra nodes with a worker beside each, to try things on: it has no logins, token or TLS.
# A "host" is one network namespace, which a node's container lends to its worker.
name: shardmill-cassandra

x-health: &health
  interval: 5s
  timeout: 10s
  start_period: 5m

x-node: &node
  image: ${CASSANDRA_IMAGE:-cassandra:5.0}
  environment:
    CASSANDRA_SEEDS: node0
    CASSANDRA_ENDPOINT_SNITCH: GossipingPropertyFileSnitch
    CASSANDRA_DC: dc1
    MAX_HEAP_SIZE: 1G
  healthcheck: {<<: *health, test: [CMD, bash, -c, ": </dev/tcp/127.0.0.1/9042"]}

x-worker: &worker
  image: ${SHARDMILL_IMAGE:-shardmill:local}
  command: [worker]
  environment:
    SHARDMILL_COORDINATOR: http://coordinator:7070
    SHARDMILL_LISTEN: 0.0.0.0:7071
    SHARDMILL_INSECURE: "true"
    SHARDMILL_DIR: /var/lib/shardmill
    SHARDMILL_SLOTS: "2"
    SHARDMILL_MEMORY: 512MiB
    SHARDMILL_DRAIN_WAIT: 1m
  stop_grace_period: 70s
  volumes: [/var/lib/shardmill]
  depends_on: [coordinator]
  healthcheck: {<<: *health, test: [CMD, shardmill, health, "127.0.0.1:7071"]}

services:
  coordinator:
    image: ${SHARDMILL_IMAGE:-shardmill:local}
    build:
      context: ../..
      dockerfile: deploy/compose/Dockerfile
    hostname: coordinator
    command: [coordinator, "--listen=0.0.0.0:7070", "--http=0.0.0.0:7080", --insecure]
    # Whoever reaches these ports can run or stop jobs, so only this machine may.
    ports: ["127.0.0.1:${CLUSTER_PORT-7070}:7070", "127.0.0.1:${CLUSTER_HTTP_PORT-7080}:7080"]
    healthcheck: {<<: *health, test: [CMD, shardmill, health, "127.0.0.1:7070"]}

  # Nodes must join a ring one at a time.
  node0: {<<: *node, hostname: node0}
  node1: {<<: *node, hostname: node1, depends_on: {node0: {condition: service_healthy}}}
  node2: {<<: *node, hostname: node2, depends_on: {node1: {condition: service_healthy}}}

  worker0: {<<: *worker, network_mode: "service:node0"}
  worker1: {<<: *worker, network_mode: "service:node1"}
  worker2: {<<: *worker, network_mode: "service:node2"}
