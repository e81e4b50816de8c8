// Joins the servers of compose.yaml into a cluster, and loads demo.lines unless it is there.
// It keeps to what mongosh and the older mongo shell share, because the stand-in image has only the latter.

const SHARDS = ["shard0", "shard1", "shard2"];
const LINES_PER_SHARD = 50000;
const BATCH_LINES = 5000;
const WORDS = ("the mill grinds grain to flour and a river turns its wheel while every stone on each shard " +
  "sifts words by night so that no sack is lost or counted twice").split(" ");
const PATIENCE_MS = 180 * 1000;

// mongosh throws when a command fails, but the older shell returns.
function command(server, request) {
  const reply = server.getDB("admin").runCommand(request);
  if (!reply.ok) throw new Error(reply.errmsg);
  return reply;
}

// The servers start in any order, and take a moment to elect their primaries.
function retry(action) {
  const deadline = Date.now() + PATIENCE_MS;
  for (;;) {
    try {
      return action();
    } catch (error) {
      if (Date.now() > deadline) throw error;
      sleep(500);
    }
  }
}

function initiate(name, address) {
  const server = new Mongo(address);
  if (command(server, { hello: 1 }).setName) return;
  command(server, { replSetInitiate: { _id: name, members: [{ _id: 0, host: address }] } });
}

// A fixed seed gives every cluster the same sample.
let seed = 1;
function randomBelow(limit) {
  seed = (seed * 48271) % 2147483647;
  return seed % limit;
}

function line(number) {
  const words = [];
  while (words.length < 12) words.push(WORDS[Math.min(randomBelow(WORDS.length), randomBelow(WORDS.length))]);
  return { _id: NumberInt(number), x: words.join(" ") };
}

// The sample gets its name last, so that an interrupted load is never taken for a finished one.
function loadSample(router) {
  const loading = router.getDB("demo").getCollection("loading");
  loading.drop();
  command(router, { enableSharding: "demo", primaryShard: SHARDS[0] });
  command(router, { shardCollection: "demo.loading", key: { _id: 1 } });
  for (let shard = 1; shard < SHARDS.length; shard++) {
    const first = { _id: NumberInt(shard * LINES_PER_SHARD) };
    command(router, { split: "demo.loading", middle: first });
    command(router, { moveChunk: "demo.loading", find: first, to: SHARDS[shard] });
  }
  for (let start = 0; start < SHARDS.length * LINES_PER_SHARD; start += BATCH_LINES) {
    const batch = [];
    while (batch.length < BATCH_LINES) batch.push(line(start + batch.length));
    loading.insertMany(batch, { ordered: false });
  }
  command(router, { renameCollection: "demo.loading", to: "demo.lines" });
}

retry(() => initiate("config", "config:27019"));
for (const shard of SHARDS) retry(() => initiate(shard, `${shard}:27018`));
const router = retry(() => new Mongo("shard0:27017"));
for (const shard of SHARDS) retry(() => command(router, { addShard: `${shard}/${shard}:27018`, name: shard }));
const collections = router.getDB("demo").getCollectionNames();
if (!collections.includes("lines")) loadSample(router);
