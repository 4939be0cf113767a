// Figures are written as the command line writes them.

export const SPLITS = ["train", "dev", "test"];

export function number(value) {
  if (value == null) return "–";
  const size = Math.abs(value);
  if (value === 0 || (size >= 0.001 && size < 1000)) return value.toFixed(3);
  return size >= 1000 && size < 1e9 ? count(Math.round(value)) : value.toExponential(2);
}

export const signed = (value) => (value > 0 ? "+" : "") + number(value);
export const count = (value) => value.toLocaleString("en");
export const plural = (amount, noun) => `${count(amount)} ${noun}${amount === 1 ? "" : "s"}`;
export const spent = ({ usd, unconfirmed_usd }) => dollars(usd) + (unconfirmed_usd ? ` (+ ${dollars(unconfirmed_usd)} unconfirmed)` : "");
export const dollars = (usd) => `$${usd >= 1000 ? count(Math.round(usd)) : usd.toFixed(usd > 0 && usd < 0.1 ? 4 : 2)}`;
export const spaced = (name) => name.replaceAll("_", " ");
export const capital = (text) => text[0].toUpperCase() + text.slice(1);

export function interval(gain) {
  return gain.low == null || gain.high == null ? "too few items for an interval" : `${number(gain.low)} to ${number(gain.high)}`;
}

export function duration(seconds) {
  if (seconds < 59.5) return `${seconds.toFixed(seconds < 10 && seconds % 1 ? 1 : 0)}s`;
  const minutes = Math.floor(Math.round(seconds) / 60);
  const two = (value) => String(value % 60).padStart(2, "0");
  return minutes >= 60 ? `${Math.floor(minutes / 60)}h${two(minutes)}m` : `${minutes}m${two(Math.round(seconds))}s`;
}

const MOMENT = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "short" });
export const moment = (iso) => MOMENT.format(new Date(iso));

/** 1 if more of the metric is better, -1 if less is, and 0 if the experiment does not say. */
export function signOf(objective, metric = objective.metric) {
  const direction = metric === objective.metric ? objective.direction : objective.also[metric];
  if (typeof direction === "string") return direction === "maximize" ? 1 : -1;
  if (Object.hasOwn(objective.at_most, metric) || ["usd", "tokens", "seconds"].includes(metric)) return -1;
  return metric === "score" || Object.hasOwn(objective.at_least, metric) ? 1 : 0;
}
