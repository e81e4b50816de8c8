function map() {
  for (const word of this.x.split(" ")) emit(word, 1);
}

function reduce(word, counts) {
  return Array.sum(counts);
}
