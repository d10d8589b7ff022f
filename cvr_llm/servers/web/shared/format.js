// Format numbers and times for display.

/** Format 1234 as "1,234". */
export const formatNumber = (value) => value.toLocaleString("en");

/** Format a count with its noun: "1 file", "2 files". */
export const formatCount = (count, noun) => `${formatNumber(count)} ${noun}${count === 1 ? "" : "s"}`;

/** Format 0.25 as "25%", and null as "". */
export const formatPercent = (fraction) => (fraction == null ? "" : `${Math.round(100 * fraction)}%`);

/** Format `seconds` as "m:ss", or as "h:mm:ss" from one hour. */
export function formatTime(seconds) {
  const wholeSeconds = Math.floor(seconds);
  const parts = [Math.floor(wholeSeconds / 60) % 60, wholeSeconds % 60];
  if (wholeSeconds >= 3600) parts.unshift(Math.floor(wholeSeconds / 3600));
  return parts.map((part, index) => String(part).padStart(index ? 2 : 1, "0")).join(":");
}
