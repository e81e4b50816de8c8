// What checks.rs asks about a script's globals. All but the first two questions assume that the built-ins are the originals.
(function (host, types) {
  const { ownKeys, getOwnPropertyDescriptor: describe, getPrototypeOf } = Reflect, { is } = Object;
  const evaluate = eval, textOf = Function.prototype.call.bind(Function.prototype.toString);

  const constructors = () => [Object, Array, String, Number, Boolean, Date, RegExp, Set, Function, ObjectId, NumberInt, NumberLong];
  // By their names here, which a script's `let` would take over too.
  const functions = () => [
    Object, Array, String, Number, Boolean, Date, RegExp, Set, Function, ObjectId, NumberInt, NumberLong, NumberDecimal, BinData, Math, JSON,
    BigInt, Reflect, ISODate, parseInt, parseFloat, isNaN, isFinite, isNumber, isString, isObject, emit, print, assert,
  ];
  let originals, holders, globalNames;

  types.noteBuiltIns = () => {
    originals = functions();
    globalNames = new Set(ownKeys(globalThis));
    const iterators = [[].values(), ""[Symbol.iterator](), new Set().values()].map(getPrototypeOf);
    holders = [Math, JSON, types.other, ...iterators, ...constructors().flatMap((it) => [it, it.prototype])].map((holder) => {
      const keys = ownKeys(holder);
      return { holder, parent: getPrototypeOf(holder), keys, properties: keys.map((key) => describe(holder, key)) };
    });
  };

  // It uses nothing that a script could have replaced.
  types.areBuiltInsOriginal = () => {
    const now = functions();
    for (let at = 0; at < now.length; at++) if (now[at] !== originals[at]) return false;
    for (let at = 0; at < holders.length; at++) {
      const { holder, parent, keys, properties } = holders[at];
      if (getPrototypeOf(holder) !== parent || ownKeys(holder).length !== keys.length) return false;
      for (let key = 0; key < keys.length; key++) {
        const before = properties[key], after = describe(holder, keys[key]);
        if (!after || !is(after.value, before.value) || after.get !== before.get) return false;
        if (after.writable !== before.writable || after.enumerable !== before.enumerable) return false;
      }
    }
    return true;
  };

  types.inheritedNames = () => [types.other, ...constructors().map((it) => it.prototype)].flatMap(Object.getOwnPropertyNames);

  types.hasText = (it, text) => (types.storedFunctions.get(it) ?? textOf(it)).trim() === text;

  const isData = (property) => "value" in property;
  function valueNamed(name) {
    const property = describe(globalThis, name);
    types.demand(!property || isData(property), "it has a getter");
    return evaluate(name);
  }
  types.namesFunction = (name, text) => types.hasText(valueNamed(name), text);

  types.canBeScratch = (name) => !globalNames.has(name) && !(name in Object.prototype) && (describe(globalThis, name)?.writable ?? !(name in globalThis));

  // One that is global or sticky has state.
  types.regexNamed = (name) => {
    const it = valueNamed(name);
    const isPlain = Object(it) === it && getPrototypeOf(it) === RegExp.prototype && ownKeys(it).length === 1;
    return isPlain && !it.global && !it.sticky ? [it.source, it.flags] : undefined;
  };

  // Their values, unless one has a hole, a getter or a prototype of its own, or an object is there twice.
  types.plainValues = (names) => {
    const values = names.map(valueNamed), seen = new Set();
    for (const pending = [...values]; pending.length > 0;) {
      const next = pending.pop();
      if (typeof next === "string" && !next.isWellFormed()) return undefined;
      if (Object(next) !== next) continue;
      if (seen.has(next) || host.isProxy(next)) return undefined;
      seen.add(next);
      const parent = getPrototypeOf(next), isArray = Array.isArray(next), keys = ownKeys(next);
      if (parent === Date.prototype || parent === ObjectId.prototype || parent === NumberLong.prototype) {
        if (keys.length > 0 || is(next.valueOf(), NaN)) return undefined;
        continue;
      }
      if (parent !== (isArray ? Array : Object).prototype) return undefined;
      if (isArray && (keys.pop() !== "length" || keys.length !== next.length)) return undefined;
      for (const key of keys) {
        const property = describe(next, key);
        if (typeof key !== "string" || !property.enumerable || !isData(property)) return undefined;
        pending.push(key, property.value);
      }
    }
    return values;
  };
})
