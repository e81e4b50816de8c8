# A sharded MongoDB with Shardmill beside it, to try things on: it has no logins, token or TLS.
# A "host" is one network namespace, which a shard's container lends to its mongos and its worker.

x-health: &health
  interval: 3s
  timeout: 10s
  start_period: 3m

# Each service names its program as the entrypoint, so nothing depends on the image's own start-up script.
x-mongodb: &mongodb
  image: ${MONGO_IMAGE:-mongo:8.0}
  user: mongodb
  init: true

x-shard: &shard
  <<: *mongodb
  entrypoint: [mongod, --shardsvr, --port=27018, --bind_ip_all, --dbpath=/data/db, --wiredTigerCacheSizeGB=0.25]
  # Only the port is tried, since starting mongosh this often would cost more than the server does.
  healthcheck: {<<: *health, test: [CMD, bash, -c, ": </dev/tcp/127.0.0.1/27018"]}

x-mongos: &mongos
  <<: *mongodb
  entrypoint: [mongos, --port=27017, --bind_ip_all, "--configdb=config/config:27019"]
  healthcheck: {<<: *health, test: [CMD, bash, -c, ": </dev/tcp/127.0.0.1/27017"]}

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
      args: [DEBIAN_IMAGE, RUST_IMAGE]
    hostname: coordinator
    command: [coordinator, "--listen=0.0.0.0:7070", "--http=0.0.0.0:7080", --insecure]
    # Whoever reaches these ports can run or stop jobs, so only this machine may.
    ports: ["127.0.0.1:${CLUSTER_PORT-7070}:7070", "127.0.0.1:${CLUSTER_HTTP_PORT-7080}:7080"]
    healthcheck: {<<: *health, test: [CMD, shardmill, health, "127.0.0.1:7070"]}

  proxy:
    image: ${SHARDMILL_IMAGE:-shardmill:local}
    hostname: proxy
    command: [proxy, "--listen=0.0.0.0:7017", "--upstream=mongodb://shard0:27017", "--coordinator=http://coordinator:7070", --insecure]
    ports: ["127.0.0.1:${CLUSTER_PROXY_PORT-7017}:7017"]
    depends_on: [coordinator]
    healthcheck: {<<: *health, test: [CMD, bash, -c, ": </dev/tcp/127.0.0.1/7017"]}

  config:
    <<: *mongodb
    hostname: config
    entrypoint: [mongod, --configsvr, --port=27019, --bind_ip_all, --dbpath=/data/db, --wiredTigerCacheSizeGB=0.25]
    command: [--replSet=config]
    healthcheck: {<<: *health, test: [CMD, bash, -c, ": </dev/tcp/127.0.0.1/27019"]}

  shard0: {<<: *shard, hostname: shard0, command: [--replSet=shard0]}
  mongos0: {<<: *mongos, network_mode: "service:shard0"}
  worker0: {<<: *worker, network_mode: "service:shard0"}

  shard1: {<<: *shard, hostname: shard1, command: [--replSet=shard1]}
  mongos1: {<<: *mongos, network_mode: "service:shard1"}
  worker1: {<<: *worker, network_mode: "service:shard1"}

  shard2: {<<: *shard, hostname: shard2, command: [--replSet=shard2]}
  mongos2: {<<: *mongos, network_mode: "service:shard2"}
  worker2: {<<: *worker, network_mode: "service:shard2"}

  # Joins the servers into a cluster, loads the sample and exits. It is root so as to read a checkout of any umask.
  setup:
    <<: *mongodb
    user: root
    entrypoint: [mongosh, --quiet, --nodb, /setup.js]
    volumes: ["./setup.js:/setup.js:ro,z"]
    depends_on: [config, shard0, shard1, shard2]

  # Workers on hosts that have no shard, for comparison.
  away0: {<<: *worker, hostname: away0, profiles: [away]}
  away1: {<<: *worker, hostname: away1, profiles: [away]}
  away2: {<<: *worker, hostname: away2, profiles: [away]}
