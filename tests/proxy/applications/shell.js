// Drops a collection, counts half of the words into it twice, and reads the results.
function map() { this.x.split(" ").forEach((word) => emit(word, 0.5)); }
function reduce(word, counts) { return Array.sum(counts); }

db.counts.drop();
db.in.mapReduce(map, reduce, { out: "counts" });
const second = db.in.mapReduce(map, reduce, { out: { reduce: "counts" } });
db.getCollection(second.result).find().sort({ _id: 1 }).forEach((row) => print(`${row._id} ${row.value}`));
