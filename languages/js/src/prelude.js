// The BSON types that scripts written for mapReduce rely on, and what the runtime needs to recognise a sum.
// `host` has the functions of realm.rs, and `types` is filled in for it.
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

  // Defines a BSON type. As on the server, its constructor works with or without `new`.
  function define(number, constructor, members) {
    constructor.prototype = types[number] = extend(extend(Object.create(types.other), members), { constructor });
    globalThis[constructor.name] = constructor;
  }

  define(7, function ObjectId(hex) {
    return hex === undefined ? host.newObjectId() : fromJson({ $oid: hex.valueOf() });
  }, {
    get str() { return host.primitive(this); },
    isObjectId: true,
    valueOf() { return this.str; },
    toString() { return `ObjectId("${this.str}")`; },
    getTimestamp() { return new Date(parseInt(this.str.slice(0, 8), 16) * 1000); },
    equals(other) { return other instanceof ObjectId && other.str === this.str; },
  });
  ObjectId.fromDate = (date) => ObjectId(Math.floor(date / 1000).toString(16).padStart(8, "0").padEnd(24, "0"));

  const numeric = {
    valueOf() { return host.primitive(this); },
    toNumber() { return host.primitive(this); },
  };

  define(16, function NumberInt(value = 0) { return host.int(Number(value) | 0); }, {
    ...numeric,
    toString() { return `NumberInt(${+this})`; },
    toJSON() { return +this; },
  });

  define(18, function NumberLong(value = 0) {
    if (value instanceof NumberLong) return value;
    if (typeof value === "string") return fromJson({ $numberLong: value });
    if (!Number.isInteger(+value) || Math.abs(value) > 2 ** 63) throw new RangeError(`${value} is not an int64`);
    return host.long(+value);
  }, {
    ...numeric,
    get floatApprox() { return +this; },
    get exactValueString() { return this.toJSON().$numberLong; },
    get top() { return Number(BigInt.asUintN(64, BigInt(this.exactValueString)) >> 32n); },
    get bottom() { return Number(BigInt.asUintN(32, BigInt(this.exactValueString))); },
    compare(other) { return host.compare(this, other); },
    toString() {
      const digits = this.exactValueString;
      return Math.abs(this) < 2 ** 31 ? `NumberLong(${digits})` : `NumberLong("${digits}")`;
    },
  });

  define(19, function NumberDecimal(value = 0) {
    if (value instanceof NumberDecimal) return value;
    const digits = typeof value === "number" && value !== 0 ? value.toPrecision(15) : value.exactValueString ?? value;
    return fromJson({ $numberDecimal: String(digits) });
  }, {
    equals(other) { return other instanceof NumberDecimal && host.compare(this, other) === 0; },
    toString() { return `NumberDecimal("${this.toJSON().$numberDecimal}")`; },
  });

  define(17, function Timestamp(t = 0, i = 0) { return fromJson({ $timestamp: { t, i } }); }, {
    get t() { return this.toJSON().$timestamp.t; },
    get i() { return this.toJSON().$timestamp.i; },
    getTime() { return this.t; },
    getInc() { return this.i; },
    toString() { return `Timestamp(${this.t}, ${this.i})`; },
  });

  const toHex = (byte) => byte.toString(16).padStart(2, "0");
  define(5, function BinData(subtype, base64) { return fromJson({ $binary: { base64, subType: toHex(subtype) } }); }, {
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

  define(12, function DBPointer(ns, id) { return fromJson({ $dbPointer: { $ref: ns, $id: id } }); }, {
    get ns() { return this.toJSON().$dbPointer.$ref; },
    get id() { return ObjectId(this.toJSON().$dbPointer.$id.$oid); },
    getCollection() { return this.ns; },
    getId() { return this.id; },
    toString() { return `DBPointer(${tojson(this.ns)}, ${tojson(this.id)})`; },
  });

  function DBRef($ref, $id, $db) { return types.asReference({ $ref, $id, ...($db && { $db }) }); }
  extend(DBRef.prototype, {
    getRef() { return this.$ref; },
    getCollection() { return this.$ref; },
    getId() { return this.$id; },
    getDb() { return this.$db; },
    toString() { return `DBRef(${[this.$ref, this.$id, ...(this.$db ? [this.$db] : [])].map((it) => tojson(it)).join(", ")})`; },
    tojson() { return this.toString(); },
  });
  types.asReference = (document) => Object.setPrototypeOf(document, DBRef.prototype);

  // Stored code is compiled only if it is called, so reading a document runs nothing.
  types.code = (text) => {
    let compiled;
    const compile = () => (/^\s*function\b|^[\w\s,()$]*=>/.test(text) ? (0, eval)(`(${text.replace(/[;\s]+$/, "")}\n)`) : Function(text));
    return extend(function (...parameters) {
      compiled ??= compile();
      return new.target ? new compiled(...parameters) : compiled.apply(this, parameters);
    }, { toString: () => text });
  };

  types.regex = (pattern, options) => {
    try {
      return new RegExp(pattern, options);
    } catch {
      return undefined;
    }
  };

  const HexData = function (subtype, hex) { return BinData(subtype, Uint8Array.fromHex(hex).toBase64()); };
  const randomDigit = (letter) => (letter === "y" ? 8 + Math.random() * 4 | 0 : Math.random() * 16 | 0).toString(16);

  Object.assign(globalThis, {
    MinKey: (types.MinKey = fromJson({ $minKey: 1 })),
    MaxKey: (types.MaxKey = fromJson({ $maxKey: 1 })),
    HexData,
    DBRef,
    Code: function (text) { return types.code(String(text)); },
    MD5: function (hex) { return HexData(5, hex); },
    // Without its dashes, it is the old subtype.
    UUID: function (text = "xxxxxxxx-xxxx-4xxx-yxxx-xxxxxxxxxxxx".replace(/[xy]/g, randomDigit)) {
      return HexData(text.includes("-") ? 4 : 3, text.replaceAll("-", ""));
    },
  });
  extend(MinKey, { tojson: () => '{ "$minKey" : 1 }' });
  extend(MaxKey, { tojson: () => '{ "$maxKey" : 1 }' });

  extend(Array, {
    // It starts from the first element, not from 0, so one long stays a long and strings are joined.
    sum(values) {
      const count = values.length;
      if (count === 0) return null;
      let total = values[0];
      for (let i = 1; i < count; i++) total += values[i];
      return total;
    },
    avg(values) { return values.length === 0 ? null : Array.sum(values) / values.length; },
    stdDev(values) {
      const mean = Array.avg(values);
      return Math.sqrt(Array.avg(values.map((value) => (value - mean) ** 2)));
    },
    contains(values, wanted) { return values.some((value) => value == wanted); },
    unique(values) { return values.filter((value, index) => !Array.contains(values.slice(0, index), value)); },
  });

  // A function's text says what it does only while the built-ins that a sum relies on are the original ones.
  const arrays = Array.prototype, textOf = Function.prototype.call.bind(Function.prototype.toString);
  const builtIns = () => [Array, Array.sum, arrays.reduce, arrays.forEach, arrays[Symbol.iterator], [].values().next];
  const originals = builtIns();
  types.textUnlessPatched = (reduce) => {
    for (const inherited in []) return undefined;
    return builtIns().every((builtIn, index) => builtIn === originals[index]) ? textOf(reduce) : undefined;
  };

  // Tries a function that is linear in its values, to see that each field goes to its own total and no other.
  types.addsUp = (reduce, fields) => {
    if (fields.length === 0) return reduce(0, [1.5, 20, 300]) === 321.5;
    return fields.every((tried) => {
      const term = (number) => Object.fromEntries(fields.map((name) => [name, name === tried ? number : 0]));
      const total = reduce(0, [term(1.5), term(20)]), expected = term(21.5);
      return fields.every((name) => total[name] === expected[name]);
    });
  };
})
