// Numbers, sizes and times as people read them.

const NONE = "–";
const compact = new Intl.NumberFormat("en", { notation: "compact", maximumFractionDigits: 1 });

export const count = (n) => (n == null ? NONE : Math.round(n).toLocaleString("en"));
export const brief = (n) => (n == null ? NONE : compact.format(n));
export const counted = (n, noun) => `${count(n)} ${noun}${n === 1 ? "" : "s"}`;
export const sentence = (text) => text[0].toUpperCase() + text.slice(1).replace(/\.?$/, ".");
export const bareName = (name) => name.replace(/^[a-z-]+:\/\//, "");
export const shortened = (text, most) =>
  text.length > most ? `${text.slice(0, most - 1)}…` : text;

export function size(bytes) {
  if (bytes == null) return NONE;
  const power = Math.min(Math.floor(Math.log2(Math.max(bytes, 1)) / 10), 4);
  const amount = bytes / 1024 ** power;
  return `${+amount.toFixed(amount < 10 ? 1 : 0)} ${["B", "KB", "MB", "GB", "TB"][power]}`;
}

export function duration(seconds) {
  if (seconds == null) return NONE;
  const [unit, length] = [
    ["d", 86400],
    ["h", 3600],
    ["min", 60],
  ].find(([, s]) => seconds >= s) ?? ["s", 1];
  return `${Math.floor(Math.max(seconds, 0) / length)} ${unit}`;
}

export function moment(milliseconds) {
  return new Date(milliseconds).toLocaleString(undefined, {
    dateStyle: "medium",
    timeStyle: "medium",
  });
}
