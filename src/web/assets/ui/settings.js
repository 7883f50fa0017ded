// The settings of a benchmark.

import { h, renderPanel } from "./dom.js";
import { formatCount, formatDuration, formatPlural } from "./format.js";

/** @type {Record<Setting, string>} */
export const SETTING_NAMES = {
  instances: "Instances",
  connections: "Buyers",
  work_ms: "Work, ms",
  slow_ms: "Slow work, ms",
  slow_percent: "Slow orders, %",
  quantity: "Units an order",
  skus: "Items",
  cart: "Items in a cart",
  skew: "Skew",
  hot_percent: "Orders for one item, %",
  pool_size: "SQL connections an instance",
  rate: "Orders a second",
  delay_ms: "Network delay, ms",
  segments: "Segments",
  lease_ms: "Lease (TTL), ms",
  handover: "Hand-over",
  retry_ms: "Pause between polls, ms",
};
const SETTINGS = /** @type {Setting[]} */ (Object.keys(SETTING_NAMES));

/** Sorts numbers in ascending order. Strings keep their order. @param {SettingValue} one @param {SettingValue} other */
export function compareAscending(one, other) {
  return Number(one) - Number(other) || 0;
}

/** The values that a setting took, in ascending order. @param {Run[]} runs @param {Setting | "stock"} setting */
export function listValues(runs, setting) {
  return [...new Set(runs.flatMap((run) => run[setting] ?? []))].sort(compareAscending);
}

/** Each strategy's runs. @param {Run[]} runs */
export function groupByStrategy(runs) {
  const names = [...new Set(runs.map((run) => run.strategy))];
  return names.map((name) => runs.filter((run) => run.strategy === name));
}

/** @param {BenchReport} report */
export function renderSettingsPanel({ runs, settings, environment }) {
  const { duration_ms, requests, wait_ms } = settings;
  const rows = [
    ...SETTINGS.map((setting) => [SETTING_NAMES[setting], listValues(runs, setting).join(", ")]),
    ["Stock in the sell-out", listValues(runs, "stock").join(", ")],
    ["Timed run", duration_ms === null ? formatPlural(requests ?? 0, "order") : formatDuration(duration_ms)],
    ["Stock in the timed run", settings.sold_out ? "none" : "very large"],
    ["Trials of each run", formatCount(settings.repeat)],
    ["Wait for a lock", wait_ms === null ? "" : formatDuration(wait_ms)],
    ["Targets", settings.targets.join(" ")],
    ["Machine", `${environment.platform}, ${formatPlural(environment.cores, "core")}`],
    ["stocklock", `${environment.stocklock}, ${environment.debug_build ? "debug" : "release"} build`],
    ...environment.stores.map((store) => [
      store.name,
      `${store.version ?? "version unknown"}, ${store.durability ?? "durability unknown"}`,
    ]),
    ["Started", new Date(environment.started_at).toUTCString()],
  ];
  const known = rows.filter(([, value]) => value);
  const terms = known.map(([name, value]) =>
    h("div", {}, h("dt", { class: "eyebrow" }, name), h("dd", {}, value)),
  );
  return renderPanel(
    "Settings",
    "Compare these figures only with figures that had the same settings.",
    h("dl", { class: "facts" }, terms),
  );
}
