// The mean ten-year Treasury yield of each year, from one document a day: {_id: date, bc10Year: 7.94}.

function map() {
  emit(this._id.getUTCFullYear(), { days: 1, total: this.bc10Year });
}

// A mean of means would be wrong, so reduce only adds, and finalize divides.
function reduce(year, parts) {
  return {
    days: Array.sum(parts.map((part) => part.days)),
    total: Array.sum(parts.map((part) => part.total)),
  };
}

function finalize(year, all) {
  return all.total / all.days;
}
