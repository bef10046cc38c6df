// Numbers with their units, and times in the reader's zone.

const LOCALE = "en-GB";
const UNITS = { ohm: "Ω", degC: "°C", "g/Nm3": "g/Nm³", "g/m3": "g/m³", "Nm3/h": "Nm³/h", 1: "%" };
const SPANS = [["days", 86400], ["h", 3600], ["min", 60]];
const day = { day: "numeric", month: "short", year: "numeric" };
const clock = { hour: "2-digit", minute: "2-digit", second: "2-digit" };
const dates = new Intl.DateTimeFormat(LOCALE, { ...day, timeZone: "UTC" });
const moments = new Intl.DateTimeFormat(LOCALE, { ...day, ...clock });
const clocks = new Intl.DateTimeFormat(LOCALE, { ...clock, timeZoneName: "short" });

export const UNKNOWN = "–";
export const unitText = (unit) => UNITS[unit] ?? unit ?? "";
export const capital = (text) => text.charAt(0).toUpperCase() + text.slice(1);
export const words = (name) => capital(name.replaceAll("_", " "));
// A name at the start keeps its case.
export const sentence = (text, name) => (/^[a-z]+[ ,:]/.test(text) && !text.startsWith(`${name} `) ? capital(text) : text ?? "");
export const plural = (count, noun) => `${count} ${noun}${count === 1 ? "" : "s"}`;
export const seconds = (time) => (typeof time === "string" ? Date.parse(time) / 1000 : time);
export const moment = (time) => moments.format(seconds(time) * 1000);
export const clockTime = (wall) => clocks.format(wall * 1000);
export const zone = () => clocks.resolvedOptions().timeZone;

// As a datetime-local input holds it.
export function localInput(wall) {
  const date = new Date(wall * 1000);
  return new Date(date - date.getTimezoneOffset() * 60000).toISOString().slice(0, 19);
}

export function span(length) {
  const [unit, size] = SPANS.find(([, each]) => length >= 2 * each) ?? ["s", 1];
  return `${Math.round(Math.max(length, 0) / size)} ${unit}`;
}

export function number(value, digits = 0) {
  const size = Math.abs(value);
  let text = value.toFixed(digits);
  if (size && size < 1e-4) text = value.toExponential(1);
  else if (size && size < 1 && digits < 3) text = String(Number(value.toPrecision(3)));
  else if (!digits && size < 1000) text = String(Number(value.toPrecision(4)));
  return size >= 10000 ? text.replace(/\B(?=(\d{3})+(\.|$))/g, "\u202f") : text;
}

// [text, unit]. `now` is the daemon's time.
export function quantity(value, { unit, digits = 0, form }, now) {
  if (value === null || value === undefined) return [UNKNOWN, ""];
  if (form === "time") return now ? [span(now - seconds(value)), "ago"] : [moment(value), ""];
  if (form === "date" && Date.parse(value)) return [dates.format(Date.parse(value)), ""];
  if (typeof value === "boolean") return [value ? "Yes" : "No", ""];
  if (Array.isArray(value)) return [value.map((each) => words(String(each))).join(", "), ""];
  if (typeof value !== "number") return [String(value), ""];
  if (unit === "1") return [(Math.round(1000 * value) / 10 + 0).toFixed(1), "%"];
  if (unit === "s" && value && value < 1) return [number(Number((1000 * value).toPrecision(2))), "ms"];
  return [number(value, digits), unit === "cycles" && value === 1 ? "cycle" : unitText(unit)];
}

export function intervalText(ends, style) {
  if (!ends || ends[0] === null || ends[0] === ends[1]) return null;
  const [[low], [high]] = ends.map((end) => quantity(end, style));
  if (ends[1] === null) return style.form === "date" ? `${low} or later` : `${low} or more`;
  const isSameYear = style.form === "date" && low.slice(-4) === high.slice(-4);
  return `${isSameYear ? low.slice(0, -5) : low} to ${high}`;
}
