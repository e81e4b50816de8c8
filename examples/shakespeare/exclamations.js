// Finds the exclamations, short or addressed to someone, that occur at least five times.
const SECOND_PERSON = ["you", "your", "yours", "ye", "thou", "thy", "thine", "thee"];

function map() {
  const sentence = this.line.trim().toLowerCase();
  const words = sentence.split(/\s+/);
  if (sentence.endsWith("!") && (words.length <= 3 || words.some((word) => SECOND_PERSON.includes(word)))) {
    emit(sentence, { [this.filename]: 1 });
  }
}

function reduce(sentence, parts) {
  const counts = {};
  for (const [filename, count] of parts.flatMap(Object.entries).sort()) counts[filename] = (counts[filename] ?? 0) + count;
  return counts;
}

// In the shape `fields`, null is no result, and an _id among the fields takes the key's place.
function finalize(exclamation, counts) {
  const totalCount = Array.sum(Object.values(counts));
  if (totalCount < 5) return null;
  return { _id: ObjectId(), totalCount, exclamation, counts, wordCount: exclamation.split(/\s+/).length };
}
