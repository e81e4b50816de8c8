// As it would be given to mongosh.
function words() {
  for (const word of this.x.split(" ")) emit(word, 1);
}

const add = (word, counts) => Array.sum(counts);

db.lines.mapReduce(words, add, { query: { x: /^mill / }, out: { inline: 1 } });
