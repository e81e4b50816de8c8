// Sorts by a comparator as the server's engine does: a merge sort that only ever asks whether its first argument is the greater.
// So a comparator such as `(a, b) => a > b` works, and one that contradicts itself gives the server's order.
(function (host, types) {
  // The server's engine sorts a short array by insertion alone, and otherwise starts from runs of four.
  const SHORT = 24, RUN = 4;
  const { sort } = Array.prototype;

  function insertionSort(items, start, end, compare) {
    for (let next = start + 1; next < end; next++) {
      const item = items[next];
      let at = next;
      for (; at > start && compare(items[at - 1], item) > 0; at--) items[at] = items[at - 1];
      items[at] = item;
    }
  }

  function merge(from, to, start, middle, end, compare) {
    const isInOrder = middle >= end || !(compare(from[middle - 1], from[middle]) > 0);
    for (let at = start, left = start, right = middle; at < end; at++) {
      const takesRight = left >= middle || (!isInOrder && right < end && compare(from[left], from[right]) > 0);
      to[at] = from[takesRight ? right++ : left++];
    }
  }

  function mergeSort(items, compare) {
    const count = items.length, run = count < SHORT ? SHORT : RUN;
    for (let start = 0; start < count; start += run) insertionSort(items, start, Math.min(start + run, count), compare);
    for (let width = run, spare = []; width < count; width *= 2) {
      for (let start = 0; start < count; start += 2 * width) {
        merge(items, spare, start, start + width, Math.min(start + 2 * width, count), compare);
      }
      [items, spare] = [spare, items];
    }
    return items;
  }

  types.extend(Array.prototype, {
    sort(compare) {
      if (typeof compare !== "function") return sort.call(this, compare);
      // Whatever is undefined comes last, and after that the holes.
      const { length } = this, items = [];
      let present = 0;
      for (let at = 0; at < length; at++) {
        if (at in this) present++;
        if (this[at] !== undefined) items[items.length] = this[at];
      }
      const sorted = mergeSort(items, compare);
      for (let at = 0; at < length; at++) {
        if (at < present) this[at] = sorted[at];
        else delete this[at];
      }
      return this;
    },
    toSorted(compare) { return Array.from(this).sort(compare); },
  });
})
