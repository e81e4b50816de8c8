// Step 2: adds each device's number of readings to the group that lists it.
// Run it with -D mongo.output.mode=update.
function map() {
  emit(this.d_id, 1);
}

function reduce(device, counts) {
  return Array.sum(counts);
}

function finalize(device, count) {
  return { query: { devices: device }, modifiers: { $inc: { logs_count: NumberInt(count) } } };
}
