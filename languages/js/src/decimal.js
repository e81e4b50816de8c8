// Exact arithmetic on NumberDecimal, which the server's JavaScript lacks. decimal.rs does the calculating.
(function (host, types) {
  const Decimal = NumberDecimal, { demand, extend } = types;
  let wasCoerced = false;
  types.wasDecimalCoerced = () => wasCoerced;

  // A number counts as it would be printed, so 0.1 is exactly a tenth.
  function operand(value) {
    if (value instanceof Decimal) return value;
    try {
      return Decimal(typeof value === "number" ? String(value) : value);
    } catch {
      throw new TypeError(`cannot calculate with ${tojson(value)}, which is no decimal, number or text of one`);
    }
  }
  const calculate = (operation, left, right, rounding = "half-even") => host.calculate(operation, left, operand(right), rounding);

  extend(Decimal.prototype, {
    add(other) { return calculate("add", this, other); },
    subtract(other) { return calculate("subtract", this, other); },
    multiply(other) { return calculate("multiply", this, other); },
    divide(other) { return calculate("divide", this, other); },
    round(places = 0, rounding) {
      demand(Number.isInteger(places), "round takes a whole number of decimal places");
      return calculate("round", this, `1E${-places}`, rounding);
    },
    compare(other) { return host.compare(this, operand(other)); },
    toNumber() { return Number(this.toJSON().$numberDecimal); },
    // Every operator asks this first, and then goes on to toString, as on the server.
    valueOf() {
      wasCoerced = true;
      return this;
    },
  });

  extend(Decimal, {
    sum(values) {
      let total = Decimal(0);
      for (const value of values) total = calculate("add", total, value);
      return total;
    },
  });
})
