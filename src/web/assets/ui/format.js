// Number formatting.

/** An integer with separators. @param {number} value */
export function formatCount(value) {
  return Math.round(value).toLocaleString("en-US");
}

/** Two or three significant digits, or a dash. @param {number | null} value */
export function formatDecimal(value) {
  if (value === null) return "–";
  return value < 100 ? value.toFixed(value < 1 ? 2 : 1) : formatCount(value);
}

/** @param {number} ms */
export function formatDuration(ms) {
  return ms < 1000 ? `${ms} ms` : `${Number((ms / 1000).toFixed(1))} s`;
}

/** "1 unit", "2 units". @param {number} value @param {string} noun */
export function formatPlural(value, noun) {
  return `${formatCount(value)} ${noun}${value === 1 ? "" : "s"}`;
}

/**
 * A logarithmic scale from 0 to 1, between the powers of ten around `values`.
 * @param {number[]} values
 */
export function createLogScale(values) {
  const logs = values.filter((value) => value > 0).map(Math.log10);
  const low = logs.length ? Math.floor(Math.min(...logs)) : 0;
  const high = Math.max(low + 1, Math.ceil(Math.max(...logs)));
  const powers = Array.from({ length: high - low + 1 }, (_, index) => 10 ** (low + index));
  return {
    /** @param {number} value */
    normalize: (value) => Math.max(0, (Math.log10(value) - low) / (high - low)),
    ticks: powers.map((value) => ({ value, label: value.toLocaleString("en-US", { notation: "compact" }) })),
  };
}
