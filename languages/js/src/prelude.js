// The BSON types that scripts written for mapReduce rely on, and what the runtime needs to know about a script's globals.
// `host` has the functions of globals.rs, and `types` is filled in for realm.rs.
(function (host, types) {
  const fromJson = (json) => host.fromJson(JSON.stringify(json));

  // Adds members that `for...in` does not see.
  function extend(target, members) {
    for (const [name, member] of Object.entries(Object.getOwnPropertyDescriptors(members))) {
      Object.defineProperty(target, name, { ...member, enumerable: false });
    }
    return target;
  }
  types.extend = extend;

  types.other = extend({}, {
    toJSON() { return host.toJson(this); },
    toString() { return JSON.stringify(this); },
    tojson() { return this.toString(); },
  });

  function demand(holds, rule) {
    if (!holds) throw new TypeError(rule);
  }
  types.demand = demand;
  const isText = (value) => typeof value === "string";

  // Gives a prototype its name and its members. Those in `listed` are the ones that `for...in` sees on the server.
  function describe(constructor, listed, members) {
    const prototype = Object.fromEntries(listed.map((name) => [name, undefined]));
    extend(Object.setPrototypeOf(prototype, types.other), { tojson: types.other.tojson, constructor });
    extend(prototype, members);
    for (const name of listed) Object.defineProperty(prototype, name, { enumerable: true });
    constructor.prototype = Object.defineProperty(prototype, Symbol.toStringTag, { value: constructor.name });
    globalThis[constructor.name] = constructor;
    return prototype;
  }

  // Defines a BSON type. As on the server, its constructor works with or without `new`.
  function define(number, constructor, listed, members) {
    types[number] = describe(constructor, listed, members);
  }

  Object.defineProperty(Object.prototype, Symbol.toStringTag, {
    get() { return host.isDocument(this) ? "BSON" : undefined; },
    set(value) { Object.defineProperty(this, Symbol.toStringTag, { value, writable: true, enumerable: true, configurable: true }); },
    configurable: true,
  });

  define(7, function ObjectId(hex) {
    if (arguments.length === 0) return host.newObjectId();
    demand(isText(hex) || hex instanceof ObjectId, "ObjectId takes 24 hexadecimal digits");
    return fromJson({ $oid: hex.valueOf() });
  }, ["str", "tojson", "valueOf", "isObjectId", "getTimestamp", "equals"], {
    get str() { return host.primitive(this); },
    isObjectId: true,
    valueOf() { return this.str; },
    toString() { return `ObjectId("${this.str}")`; },
    getTimestamp() { return new Date(parseInt(this.str.slice(0, 8), 16) * 1000); },
    equals(other) { return other.str === this.str; },
  });
  ObjectId.fromDate = (date) => {
    demand(date instanceof Date, "ObjectId.fromDate takes a date");
    return ObjectId(Math.floor(date / 1000).toString(16).padStart(8, "0").padEnd(24, "0"));
  };

  const numeric = {
    valueOf() { return host.primitive(this); },
    toNumber() { return host.primitive(this); },
  };

  define(16, function NumberInt(value = 0) {
    demand(arguments.length <= 1, "NumberInt takes 0 or 1 arguments");
    return host.int(Number(value) | 0);
  }, ["tojson"], {
    ...numeric,
    toString() { return `NumberInt(${+this})`; },
    toJSON() { return +this; },
  });

  define(18, function NumberLong(value = 0, top, bottom) {
    demand([0, 1, 3].includes(arguments.length), "NumberLong takes 0, 1 or 3 arguments");
    if (arguments.length === 3) value = String(BigInt.asIntN(64, (BigInt(top) << 32n) + BigInt(bottom)));
    if (value instanceof NumberLong) value = value.exactValueString;
    if (isText(value)) return fromJson({ $numberLong: value });
    const number = typeof value === "number" ? value : Number(BigInt.asIntN(64, BigInt(Number.isFinite(+value) ? Math.trunc(value) : 0)));
    if (!Number.isInteger(number) || number >= 2 ** 63 || number < -(2 ** 63)) throw new RangeError(`${value} is not an int64`);
    return host.long(number);
  }, ["floatApprox", "top", "bottom", "exactValueString", "tojson"], {
    ...numeric,
    get floatApprox() { return +this; },
    get exactValueString() { return this.toJSON().$numberLong; },
    get top() { return Number(BigInt.asUintN(64, BigInt(this.exactValueString)) >> 32n); },
    get bottom() { return Number(BigInt.asUintN(32, BigInt(this.exactValueString))); },
    compare(other) {
      demand(other instanceof NumberLong, "compare takes a NumberLong");
      return host.compare(this, other);
    },
    toString() {
      const digits = this.exactValueString;
      return Math.abs(this) < 2 ** 31 ? `NumberLong(${digits})` : `NumberLong("${digits}")`;
    },
  });

  define(19, function NumberDecimal(value) {
    if (arguments.length === 0) value = 0;
    const isWhole = value instanceof NumberInt || value instanceof NumberLong;
    const isNumeric = isWhole || typeof value === "number" || value instanceof NumberDecimal;
    demand(arguments.length <= 1 && (isNumeric || (isText(value) && value !== "")), "NumberDecimal takes one number or string");
    if (value instanceof NumberDecimal) return fromJson(value);
    if (typeof value === "number") value = value === 0 ? (Object.is(value, -0) ? "-0" : "0") : value.toPrecision(15);
    return fromJson({ $numberDecimal: isWhole ? value.exactValueString ?? String(+value) : value });
  }, ["tojson", "equals"], {
    equals(other) { return other instanceof NumberDecimal && host.compare(this, other) === 0; },
    toString() { return `NumberDecimal("${this.toJSON().$numberDecimal}")`; },
  });

  define(17, function Timestamp(t, i) {
    if (arguments.length === 0) t = i = 0;
    const isPart = (part) => typeof part === "number" && !(part <= -1 || part >= 2 ** 32);
    demand([0, 2].includes(arguments.length) && isPart(t) && isPart(i), "Timestamp takes no arguments, or two numbers from 0 to 4294967295");
    return fromJson({ $timestamp: { t: t >>> 0, i: i >>> 0 } });
  }, ["tojson", "getTime", "getInc", "toString", "toStringIncomparable"], {
    toStringIncomparable() { return this.toString(); },
    getTime() { return this.t; },
    getInc() { return this.i; },
    toString() { return `Timestamp(${this.t}, ${this.i})`; },
  });

  const toHex = (byte) => byte.toString(16).padStart(2, "0");
  define(5, function BinData(subtype, base64) {
    const isSubtype = typeof subtype === "number" && subtype >= 0 && subtype < 256;
    demand(arguments.length === 2 && isSubtype && isText(base64), "BinData takes a subtype from 0 to 255, and a string in base64");
    return fromJson({ $binary: { base64, subType: toHex(Math.trunc(subtype)) } });
  }, ["tojson", "subtype", "length"], {
    get type() { return parseInt(host.toJson(this).$binary.subType, 16); },
    get len() { return this.hex().length / 2; },
    subtype() { return this.type; },
    length() { return this.len; },
    base64() { return host.toJson(this).$binary.base64; },
    hex() { return Uint8Array.fromBase64(this.base64()).toHex(); },
    toJSON() { return { $binary: this.base64(), $type: toHex(this.type) }; },
    toString() {
      if (this.type !== 4) return `BinData(${this.type},"${this.base64()}")`;
      return `UUID("${this.hex().replace(/^(.{8})(.{4})(.{4})(.{4})/, "$1-$2-$3-$4-")}")`;
    },
  });

  define(12, function DBPointer(ns, id) {
    demand(arguments.length === 2 && isText(ns) && id instanceof ObjectId, "DBPointer takes a string and an ObjectId");
    return fromJson({ $dbPointer: { $ref: ns, $id: id } });
  }, ["fetch", "tojson", "getCollection", "getId", "toString"], {
    fetch: () => db,
    get ns() { return this.toJSON().$dbPointer.$ref; },
    get id() { return ObjectId(this.toJSON().$dbPointer.$id.$oid); },
    getCollection() { return this.ns; },
    getId() { return this.id; },
    toString() { return `DBPointer(${tojson(this.ns)}, ${tojson(this.id)})`; },
  });

  describe(function DBRef($ref, $id, $db) {
    demand(isText($ref) && (arguments.length === 2 || (arguments.length === 3 && isText($db))), "DBRef takes a collection's name, an id and perhaps a database's name");
    return types.asReference({ $ref, $id, ...(isText($db) && { $db }) });
  }, ["fetch", "tojson", "getDb", "getCollection", "getRef", "getId", "toString"], {
    fetch: () => db,
    toJSON: undefined,
    getRef() { return this.$ref; },
    getCollection() { return this.$ref; },
    getId() { return this.$id; },
    getDb() { return this.$db; },
    toString() { return `DBRef(${[this.$ref, this.$id, ...(this.$db ? [this.$db] : [])].map((it) => tojson(it)).join(", ")})`; },
  });
  types.asReference = (document) => Object.setPrototypeOf(document, DBRef.prototype);

  // Stored code is compiled only if it is called, so reading a document runs nothing.
  types.storedFunctions = new WeakMap();
  const noteStored = WeakMap.prototype.set.bind(types.storedFunctions);
  types.code = (text) => {
    const isFunction = /^\s*function\b|^[\w\s,()$]*=>/.test(text), trimmed = text.replace(/[;\s]+$/, "");
    let compiled;
    const stored = extend(function (...parameters) {
      compiled ??= isFunction ? (0, eval)(`(${trimmed}\n)`) : Function(text);
      return new.target ? new compiled(...parameters) : compiled.apply(this, parameters);
    }, { toString: () => text });
    if (isFunction) noteStored(stored, trimmed);
    return stored;
  };

  types.regex = (pattern, options) => {
    try {
      return new RegExp(pattern, options);
    } catch {
      return undefined;
    }
  };

  const HexData = function (subtype, hex) {
    demand(arguments.length === 2 && isText(hex), "HexData takes a subtype, and a string of hexadecimal digits");
    return BinData(subtype, Uint8Array.fromHex(hex).toBase64());
  };
  const randomDigit = (letter) => (letter === "y" ? 8 + Math.random() * 4 | 0 : Math.random() * 16 | 0).toString(16);

  Object.assign(globalThis, {
    HexData,
    Code: function (text, scope = {}) {
      demand(isText(text) && typeof scope === "object", "Code takes a string, and perhaps an object");
      return types.code(text);
    },
    MD5: function (hex) {
      demand(arguments.length === 1 && String(hex).length === 32, "MD5 takes 32 hexadecimal digits");
      return HexData(5, String(hex));
    },
    // Without its dashes, it is the old subtype.
    UUID: function (text = "xxxxxxxx-xxxx-4xxx-yxxx-xxxxxxxxxxxx".replace(/[xy]/g, randomDigit)) {
      demand(arguments.length <= 1 && ![...arguments].includes(undefined) && /^(\w{32}|\w{8}(-\w{4}){3}-\w{12})$/.test(text), "UUID takes 32 hexadecimal digits, with or without the usual dashes");
      return HexData(text.includes("-") ? 4 : 3, text.replaceAll("-", ""));
    },
  });

  // Each is its own constructor, and its only instance.
  for (const [name, field] of [["MinKey", "$minKey"], ["MaxKey", "$maxKey"]]) {
    const key = function () { return key; };
    Object.setPrototypeOf(key, { singleton: key });
    extend(key, { name, length: undefined, constructor: key, toString: () => `[object ${name}]`, toJSON: () => ({ [field]: 1 }), tojson: () => `{ "${field}" : 1 }` });
    Object.defineProperties(key, { [Symbol.toStringTag]: { value: name }, [Symbol.hasInstance]: { value: (it) => it === key } });
    globalThis[name] = types[name] = key;
  }

  const demandArray = (values, name) => demand(Array.isArray(values), `the first argument to Array.${name} must be an array`);
  extend(Array, {
    // It starts from the first element, not from 0, so one long stays a long and strings are joined.
    sum(values) {
      demandArray(values, "sum");
      const count = values.length;
      if (count === 0) return null;
      let total = values[0];
      for (let i = 1; i < count; i++) total += values[i];
      return total;
    },
    avg(values) {
      demandArray(values, "avg");
      return values.length === 0 ? null : Array.sum(values) / values.length;
    },
    stdDev(values) {
      const mean = Array.avg(values);
      return Math.sqrt(Array.sum(values.map((value) => (value - mean) ** 2)) / values.length);
    },
    contains(values, wanted) {
      demandArray(values, "contains");
      return values.findIndex((value) => value == wanted) >= 0;
    },
    unique(values) {
      demandArray(values, "unique");
      return Array.from(values).filter((value, index) => !Array.contains(values.slice(0, index), value));
    },
  });

  // A function's text says what it does only while the built-ins that a fold relies on are the original ones.
  const arrays = Array.prototype, textOf = Function.prototype.call.bind(Function.prototype.toString);
  const builtIns = () => [
    Array, Math, Number, Object, Array.sum, Math.min, Math.max, Object.keys, Function.prototype.apply, NumberLong.prototype.valueOf,
    arrays.reduce, arrays.forEach, arrays.map, arrays[Symbol.iterator], [].values().next,
  ];
  const originals = builtIns();
  types.textUnlessPatched = (reduce) => {
    for (const inherited in []) return undefined;
    return builtIns().every((builtIn, index) => builtIn === originals[index]) ? textOf(reduce) : undefined;
  };

  // Text that changes when the global does, or anything within it. Nothing stands for one that does not exist.
  const evaluate = eval, { keys } = Object, { stringify } = JSON, [StandardMap, StandardSet] = [Map, Set];
  types.describeGlobal = (name) => {
    let value;
    try {
      value = /^[\p{L}_$][\p{L}\p{N}_$]*$/u.test(name) ? evaluate(name) : globalThis[name];
    } catch {
      return undefined;
    }
    const seen = new StandardSet([globalThis]), parts = [];
    for (const pending = [value]; pending.length > 0;) {
      const next = pending.pop();
      if (Object(next) !== next) parts.push(typeof next === "string" ? stringify(next) : String(next));
      else if (!seen.has(next)) {
        seen.add(next);
        if (next instanceof Date || types.other.isPrototypeOf(next)) parts.push(stringify(next));
        if (next instanceof StandardMap || next instanceof StandardSet) next.forEach((...entry) => pending.push(entry[0], entry[1]));
        for (const key of keys(next)) pending.push(key, next[key]);
      }
    }
    return parts.join();
  };
})
