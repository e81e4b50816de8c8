// Calls a script's function with arguments whose tuples and bags have `size()` and `get(position)`.
function callWithTupleMethods(name, ...values) {
  const withMethods = (value) => {
    if (!Array.isArray(value) && value?.constructor !== Object) return value;
    const items = Object.values(value).map(withMethods);
    const copy = Array.isArray(value) ? items : Object.fromEntries(Object.keys(value).map((key, at) => [key, items[at]]));
    const methods = { size: () => items.length, get: (at) => (typeof at === "number" ? items[at] : copy[at]) };
    for (const [method, body] of Object.entries(methods)) {
      if (!(method in copy)) Object.defineProperty(copy, method, { value: body, writable: true });
    }
    return copy;
  };
  callWithTupleMethods.found ??= new Map();
  if (!callWithTupleMethods.found.has(name)) callWithTupleMethods.found.set(name, (0, eval)(name));
  return callWithTupleMethods.found.get(name)(...values.map(withMethods));
}
