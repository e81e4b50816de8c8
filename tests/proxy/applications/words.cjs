// Counts words with Mongoose, inline and into a collection.
const assert = require("node:assert");
const mongoose = require("mongoose");

async function main() {
  mongoose.set("strictQuery", true);
  await mongoose.connect(process.argv[2]);
  const Line = mongoose.model("Line", new mongoose.Schema({ x: String }), "in");
  const job = () => ({
    map: function () { this.x.split(separator).forEach((word) => emit(word, 1)); },
    reduce: function (word, counts) { return Array.sum(counts); },
    scope: { separator: " " },
  });
  const { results } = await Line.mapReduce(job());
  const { model } = await Line.mapReduce({ ...job(), out: { replace: "counts" } });
  const stored = await model.find().sort("_id").lean();
  assert.deepStrictEqual(results.sort((a, b) => a._id.localeCompare(b._id)), stored);
  for (const { _id, value } of stored) console.log(`${_id} ${value}`);
  await mongoose.disconnect();
}

main();
