// Numbers and names as people read them.

const BYTE_UNITS = ["B", "KiB", "MiB", "GiB", "TiB"];

export function count(number) {
  return number.toLocaleString("en");
}

export function percent(part, whole) {
  return whole > 0 ? `${Math.floor((100 * part) / whole)}%` : "–";
}

export function bytes(number) {
  const power = Math.min(Math.floor(Math.log2(Math.max(number, 1)) / 10), BYTE_UNITS.length - 1);
  const decimals = power === 0 ? 0 : 1;
  return `${(number / 1024 ** power).toFixed(decimals)} ${BYTE_UNITS[power]}`;
}

export function duration(seconds) {
  if (seconds > 0 && seconds < 1) return `${Math.round(seconds * 1000)} ms`;
  if (seconds < 60) return `${seconds.toFixed(seconds < 10 ? 1 : 0)} s`;
  const minutes = Math.floor(seconds / 60);
  if (minutes < 60) return `${minutes} min ${Math.floor(seconds % 60)} s`;
  return `${Math.floor(minutes / 60)} h ${minutes % 60} min`;
}

export function startOf(text, length) {
  return text.length > length ? `${text.slice(0, length - 1)}…` : text;
}

export function endOf(text, length) {
  return text.length > length ? `…${text.slice(1 - length)}` : text;
}

export function sum(numbers) {
  return numbers.reduce((total, number) => total + number, 0);
}

// Whom a job is for, or "" if it does not say.
export function client({ owner, user, application }) {
  const claimed = user && application ? `${user} (${application})` : user ?? application;
  return owner && claimed ? `${owner}, for ${claimed}` : owner ?? claimed ?? "";
}
