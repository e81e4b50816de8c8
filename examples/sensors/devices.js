// Step 1: a document for each owner and type of device, which lists those devices.
// Run it with -D mongo.output.mode=update.
function map() {
  emit(`${this.owner} ${this.type}`, { ids: [this._id] });
}

function reduce(group, parts) {
  return { ids: parts.flatMap((part) => part.ids) };
}

// With no query, an update is for the document whose _id is the key.
function finalize(group, { ids }) {
  return { modifiers: { $addToSet: { devices: { $each: ids } } } };
}
