// Stands in for the shell's `db`. All that a script can do with it is name a collection and call mapReduce, once.
(function () {
  const seen = { usesDb: false, database: null, call: null, misuse: null };

  function refuse(what) {
    seen.misuse ??= new Error(what);
    throw seen.misuse;
  }

  const unavailable = (name) => ({ get: () => refuse(`the script reads ${name} from what mapReduce returns`) });

  function send(database, command) {
    if (seen.call) refuse("the script calls mapReduce twice");
    seen.database = database;
    seen.call = command;
    // What follows would report on a job that has not run yet.
    globalThis.print = globalThis.printjson = () => {};
    const fields = ["ok", "result", "results", "counts", "find", "drop"];
    return Object.defineProperties({}, Object.fromEntries(fields.map((name) => [name, unavailable(name)])));
  }

  // Any name is a collection until it is called, as in db.logs.today.mapReduce(…) and db.logs.find().
  const named = (database, path) => new Proxy(function () {}, {
    get: (_, name) => (typeof name === "symbol" ? refuse("the script uses db as a value") : named(database, [...path, name])),
    apply(_, __, parameters) {
      const [method, collection] = [path.at(-1), path.slice(0, -1)];
      const [map, reduce, options] = parameters;
      if (method === "mapReduce" && collection.length > 0) {
        return send(database, { mapReduce: collection.join("."), map, reduce, ...(typeof options === "string" ? { out: options } : options) });
      }
      if (method === "runCommand" && (parameters[0]?.mapReduce ?? parameters[0]?.mapreduce)) return send(database, parameters[0]);
      if (method === "getCollection") return named(database, [...collection, String(parameters[0])]);
      if (method === "getSiblingDB" && collection.length === 0) return named(String(parameters[0]), []);
      return refuse(`the script calls db.${path.join(".")}()`);
    },
  });

  let db = named(null, []);
  const original = db;
  Object.defineProperty(globalThis, "db", {
    get() { seen.usesDb ||= db === original; return db; },
    set(value) { db = value; },
    configurable: true,
  });
  Object.assign(globalThis, { console: { log: (...parts) => print(...parts) }, Double: Number, Long: NumberLong, Int32: NumberInt, Decimal128: NumberDecimal });
  return seen;
})()
