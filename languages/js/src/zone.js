// Puts dates into a time zone. The engine's own is UTC, so its methods for UTC do the work, on a shifted date.
// `host` has the functions of zone.rs, whose offsets are in seconds.
(function (host) {
  const Native = Date, dates = Native.prototype;
  const { getTime, setTime, toDateString, toLocaleString, toLocaleDateString, toLocaleTimeString } = dates;
  const define = (target, name, value) => Object.defineProperty(target, name, { value, writable: true, configurable: true });

  const offsetOf = (date) => host.offsetAt(getTime.call(date));
  // A date whose UTC fields are what the zone's clocks show.
  const clockOf = (date) => new Native(getTime.call(date) + offsetOf(date) * 1000);
  const timeOf = (clock) => clock - host.offsetOfClock(+clock) * 1000;

  for (const field of ["FullYear", "Month", "Date", "Day", "Hours", "Minutes", "Seconds", "Milliseconds", "Year"]) {
    const get = dates[`get${field}`], set = dates[`set${field}`];
    define(dates, `get${field}`, function () { return get.call(clockOf(this)); });
    if (set) define(dates, `set${field}`, function (...parts) { return setTime.call(this, timeOf(set.apply(clockOf(this), parts))); });
  }
  for (const [name, format] of Object.entries({ toDateString, toLocaleString, toLocaleDateString, toLocaleTimeString })) {
    define(dates, name, function () { return format.call(clockOf(this)); });
  }

  define(dates, "getTimezoneOffset", function () { return isNaN(this) ? NaN : 0 - offsetOf(this) / 60; });
  define(dates, "toTimeString", function () {
    if (isNaN(this)) return "Invalid Date";
    const offset = offsetOf(this), digits = new Native(Math.abs(offset) * 1000).toISOString().slice(11, 16).replace(":", "");
    return `${clockOf(this).toISOString().slice(-13, -5)} GMT${offset < 0 ? "-" : "+"}${digits} (${host.nameAt(+this)})`;
  });
  define(dates, "toString", function () { return isNaN(this) ? "Invalid Date" : `${this.toDateString()} ${this.toTimeString()}`; });

  // An ISO date with no time is in UTC, and any other text is local unless it names a zone.
  const NOT_LOCAL = /^([+-]\d\d)?\d{4}(-\d\d){0,2}$|\dZ\b|\b(GMT|UTC?|[ECMP][SD]T|Z)\b|:\d\d(\.\d+)?\s*([AP]M\s*)?[+-]\d/i;
  const parse = (text) => (NOT_LOCAL.test(text) ? Native.parse(text) : timeOf(Native.parse(text)));

  const Zoned = function Date(...parts) {
    if (!new.target) return new Native().toString();
    if (parts.length > 1) parts = [timeOf(Native.UTC(...parts))];
    else if (typeof parts[0] === "string") parts = [parse(parts[0])];
    return Reflect.construct(Native, parts, new.target);
  };
  Zoned.prototype = dates;
  for (const [name, value] of Object.entries({ now: Native.now, UTC: Native.UTC, parse })) define(Zoned, name, value);
  define(dates, "constructor", Zoned);
  globalThis.Date = Zoned;
})
