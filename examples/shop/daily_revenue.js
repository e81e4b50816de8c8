// The revenue of each day, in cents.
function map() {
  if (this.status !== "paid") return;
  const day = this.placed.toISOString().slice(0, 10);
  for (const item of this.items) emit(day, item.qty * item.cents);
}

function reduce(day, amounts) {
  return Array.sum(amounts);
}
