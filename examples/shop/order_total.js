// Gives each order a total, in cents. Run it with --mode set.
function map() {
  const total = Array.sum(this.items.map((item) => item.qty * item.cents));
  emit(this._id, { total: NumberInt(total) });
}
