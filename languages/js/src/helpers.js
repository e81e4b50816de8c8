// The functions that the server gives every script. The tests compare their output with the server's.
(function (host, types) {
  const { extend, demand } = types;
  const print = (...parts) => host.print(parts.map(String).join(" "));

  function tojson(value, indent, isOneLine) {
    if (typeof value === "string") return JSON.stringify(value);
    if (value === MinKey || value === MaxKey) return value.tojson();
    if (value === null || typeof value !== "object") return String(value);
    const text = tojsonObject(value, indent, isOneLine);
    return text.length < 80 && !indent && (isOneLine ?? true) ? text.replace(/[\t\r\n]+/g, " ") : text;
  }

  function tojsonObject(object, indent, isOneLine) {
    if (typeof object.tojson === "function") return object.tojson(indent, isOneLine);
    if (Array.isArray(object) || object instanceof Set) return Array.tojson([...object], indent, isOneLine);
    if (object instanceof RegExp || object instanceof Error) return String(object);
    const [gap, inner] = isOneLine ? [" ", indent ?? ""] : ["\n", `${indent ?? ""}\t`];
    const fields = Object.keys(object).map((name) => `"${name}" : ${tojson(object[name], inner, isOneLine)}`);
    return `{${gap}${inner}${fields.join(`,${gap}${inner}`)}${gap}${inner.slice(1)}}`;
  }

  const ISO_DATE = /^(\d{4})-?(\d\d)-?(\d\d)(?:[T ](\d\d)(?::?(\d\d)(?::?(\d\d(?:\.\d+)?))?)?(?:Z|([+-])(\d\d):?(\d\d)?)?)?$/;
  function ISODate(text) {
    if (!text) return new Date();
    const parts = ISO_DATE.exec(text);
    if (!parts) throw new RangeError(`invalid ISO date: ${text}`);
    const [, year, month, day, hour = 0, minute = 0, second = 0, sign, hours = 0, minutes = 0] = parts;
    const date = new Date(0), offset = (sign === "-" ? -1 : 1) * (hours * 60 + +minutes);
    date.setUTCFullYear(year, month - 1, day);
    date.setUTCHours(hour, minute - offset, 0, Math.round(second * 1000));
    return date;
  }

  function doassert(message) { throw new Error(typeof message === "function" ? message() : message); }
  function assert(holds, message) { if (!holds) doassert(message === undefined ? "assert failed" : `assert failed : ${message}`); }
  const areAlike = (a, b) => a == b || tojson(a) === tojson(b);
  const comparisons = {
    eq: areAlike, neq: (a, b) => !areAlike(a, b), lt: (a, b) => a < b, lte: (a, b) => a <= b, gt: (a, b) => a > b, gte: (a, b) => a >= b,
  };
  for (const [name, holds] of Object.entries(comparisons)) {
    assert[name] = (a, b, message = "") => { if (!holds(a, b)) doassert(`assert.${name}(${tojson(a)}, ${tojson(b)}) failed : ${message}`); };
  }
  assert.isnull = (value, message) => assert.eq(value, null, message);

  Object.assign(globalThis, {
    ISODate, assert, doassert, print, tojson, tojsonObject,
    tojsononeline: (value) => tojson(value, " ", true),
    printjson: (value) => print(tojson(value)),
    printjsononeline: (value) => print(tojson(value, " ", true)),
    isNumber: (value) => typeof value === "number",
    isObject: (value) => typeof value === "object",
    isString: (value) => typeof value === "string",
    bsonWoCompare(...two) {
      demand(two.length === 2, "bsonWoCompare takes 2 arguments");
      return host.compare(...two);
    },
    bsonBinaryEqual: (a, b) => String(host.bytes(a)) === String(host.bytes(b)),
    hex_md5(text) {
      demand(arguments.length === 1 && typeof text === "string", "hex_md5 takes one string");
      return Uint8Array.from(host.md5(text)).toHex();
    },
    sleep(milliseconds) {
      demand(typeof milliseconds === "number", "sleep takes a number of milliseconds");
      host.sleep(milliseconds);
    },
    version: () => host.version,
    gc: () => {},
  });

  extend(Array, {
    shuffle(values) {
      for (let last = values.length - 1; last > 0; last--) {
        const other = Math.floor(Math.random() * (last + 1));
        [values[last], values[other]] = [values[other], values[last]];
      }
      return values;
    },
    tojson(values, indent, isOneLine) {
      if (values.length === 0) return "[ ]";
      const [gap, inner] = isOneLine ? [" ", ""] : ["\n", `${indent ?? ""}\t`];
      const elements = Array.from(values, (value) => inner + tojson(value, inner, isOneLine));
      return `[${gap}${elements.join(`,${gap}`)}${gap}${inner.slice(1)}]`;
    },
  });

  const isPlain = (value) => value !== null && typeof value === "object" && [Object, Array].includes(value.constructor);
  extend(Object, {
    extend(target, source, isDeep) {
      for (const name in source) {
        const value = source[name];
        target[name] = isDeep && isPlain(value) ? Object.extend(new value.constructor(), value, true) : value;
      }
      return target;
    },
    merge: (first, second, isDeep) => Object.extend(Object.extend({}, first, isDeep), second, isDeep),
    keySet: (object) => Object.keys(object),
    bsonsize: (object) => (object === null ? 0 : host.size(object)),
  });

  extend(RegExp, { escape: (text) => text.replace(/[\s#$()*+,\-.?[\\\]^{|}]/g, "\\$&") });
  extend(RegExp.prototype, { toJSON() { return { $regex: this.source, $options: this.flags }; } });
  // RegExp.$1 and its kin need every match to be noted, which slows them all. So a script gets them only if it may use them.
  types.noteMatches = () => {
    const { exec } = RegExp.prototype;
    let last = Object.assign([""], { index: 0, input: "" });
    extend(RegExp.prototype, {
      exec(text) {
        const match = exec.call(this, text);
        last = match ?? last;
        return match;
      },
    });
    const parts = {
      input: () => last.input,
      lastMatch: () => last[0],
      lastParen: () => last.slice(1).at(-1),
      leftContext: () => last.input.slice(0, last.index),
      rightContext: () => last.input.slice(last.index + last[0].length),
    };
    for (let group = 1; group <= 9; group++) parts[`$${group}`] = () => last[group];
    for (const [name, part] of Object.entries(parts)) Object.defineProperty(RegExp, name, { get: () => part() ?? "" });
  };

  // As on the server, `for...in` sees these.
  Object.assign(String.prototype, {
    ltrim: String.prototype.trimStart,
    rtrim: String.prototype.trimEnd,
    pad(length, isAtEnd, filler = " ") {
      const padding = filler.repeat(Math.max(0, length - this.length));
      return isAtEnd ? this + padding : padding + this;
    },
  });
  Object.assign(Number.prototype, {
    toPercentStr() { return `${(this * 100).toFixed(2)}%`; },
    zeroPad(width) { return String(this).padStart(width, "0"); },
  });

  const { toString, toTimeString } = Date.prototype;
  const withZone = (text) => (text.endsWith("+0000") ? `${text} (UTC)` : text);
  extend(Date.prototype, {
    toString() { return withZone(toString.call(this)); },
    toTimeString() { return withZone(toTimeString.call(this)); },
  });
  Date.prototype.tojson = function () { return `ISODate("${this.toISOString().replace(".000Z", "Z")}")`; };

  // The server's Map has `put`, and compares keys by value. A standard one becomes such at its first `put`.
  extend(Map.prototype, {
    put(key, value) {
      const { get, values } = Map.prototype, earlier = get.call(this, tojson(key)) ?? null;
      extend(this, { get: (key) => get.call(this, tojson(key)) ?? null, values: () => [...values.call(this)] });
      this.set(tojson(key), value);
      return earlier;
    },
  });
})
