// Gives a generator the values of a key, which rows.rs reads as they are asked for.
(function (host, types) {
  const NO_ARRAY = "a reduce that yields gets its values one by one, and only once; use for…of, or make an array with [...values]";
  const refuse = () => { throw new TypeError(NO_ARRAY); };
  let current;

  class Values extends Iterator {
    #nextChunk;
    #chunk = [];
    #at = 0;

    constructor(nextChunk) {
      super();
      this.#nextChunk = nextChunk;
    }

    next() {
      while (this.#chunk && this.#at === this.#chunk.length) {
        this.#chunk = current === this ? this.#nextChunk() : refuse();
        this.#at = 0;
      }
      return this.#chunk ? { value: this.#chunk[this.#at++], done: false } : { value: undefined, done: true };
    }

    // Code that was written for an array would otherwise find no values, and say nothing.
    [Symbol.iterator]() { return this.#chunk ? this : refuse(); }
    get length() { return refuse(); }
    get 0() { return refuse(); }
  }

  // Each call of what it returns gives a row, and at last nothing.
  types.startRows = (reduce, key, nextChunk) => {
    const rows = reduce(key, (current = new Values(nextChunk)));
    return () => {
      const { done, value } = rows.next();
      types.demand(!done || value === undefined, "a reduce that yields must not return a value; yield it");
      return done ? undefined : [value];
    };
  };
})
