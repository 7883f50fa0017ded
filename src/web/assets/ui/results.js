// A benchmark's findings: the audited table and the charts. The race and the report both end in them.

import { SPEED_NAMES, renderLatencyChart, renderSpeedChart } from "./bars.js";
import { renderSweepChart } from "./curves.js";
import { renderField, setChildren, h, renderSelect, renderPanel, renderScroller } from "./dom.js";
import { formatCount, formatDecimal } from "./format.js";
import { renderInlineCode, renderUnavailable } from "./notice.js";
import { SETTING_NAMES, compareAscending, groupByStrategy } from "./settings.js";
import { renderLabel } from "./verdict.js";

/** @typedef {[heading: string, cell: (run: Run) => Child]} Column */

/** A count that should be zero. @param {number} units */
function renderViolationCount(units) {
  return h("span", { class: units ? "damage" : "muted" }, formatCount(units));
}

/** @param {BenchReport} report */
export function renderAuditTable(report) {
  const runs = report.runs;
  const speed = getSpeedMetric(report);
  /** @param {string} name @param {"busy" | "unknown" | "errors"} key @returns {Column[]} */
  const buildOptionalColumn = (name, key) =>
    runs.some((run) => run[key]) ? [[name, (run) => formatCount(run[key])]] : [];
  /** @param {Setting} setting @returns {Column} */
  const swept = (setting) => [SETTING_NAMES[setting], (run) => run[setting] ?? "–"];
  /** @type {Column[]} */
  const columns = [
    ["Audit", (run) => renderLabel(run.label)],
    ...report.swept.map(swept),
    ["Stock", (run) => formatCount(run.stock)],
    ["Sold", (run) => formatCount(run.sold)],
    ["Oversold", (run) => renderViolationCount(run.oversold)],
    ["Lost updates", (run) => renderViolationCount(run.lost_updates)],
    ...buildOptionalColumn("Busy", "busy"),
    ...buildOptionalColumn("Unknown", "unknown"),
    ...buildOptionalColumn("Errors", "errors"),
    [SPEED_NAMES[speed], (run) => h("strong", {}, formatCount(run[speed]))],
    ["p99, ms", (run) => formatDecimal(run.p99_ms)],
    ["Lock held, ms", (run) => formatDecimal(run.hold_ms)],
    ["Round trips a sale", (run) => formatDecimal(run.round_trips_per_sale)],
    ...(runs.some((run) => run.hot)
      ? [...buildGroupColumns("Hot", "hot"), ...buildGroupColumns("Rest", "rest")]
      : []),
  ];
  const stock = speed === "answers_per_second" ? "no stock" : "a very large stock";
  /** @type {Column[]} */
  const designColumns = [
    ...report.swept.map(swept),
    [SPEED_NAMES[speed], (run) => h("strong", {}, formatCount(run[speed]))],
    ["Stock in", (run) => run.stock_in ?? "–"],
    ["Syncs", (run) => formatBoolean(run.syncs)],
    ["Work inside the lock", (run) => formatBoolean(run.work_inside_lock)],
    ["Retries", (run) => (run.retries === null ? "–" : formatCount(run.retries))],
    ["Deadlocks", (run) => (run.deadlocks === null ? "–" : formatCount(run.deadlocks))],
    [
      "Fails in the matrix",
      (run) => h("span", { class: "lessons" }, (run.matrix_failures ?? ["–"]).join(", ") || "none"),
    ],
  ];
  return [
    renderPanel(
      "The audit",
      `The audit compares the buyers' answers with the store. Each strategy first sells a small stock: that gives Sold and Oversold. It is then timed with ${stock}: that gives the speeds. Lost updates are from both.`,
      renderTable("The audit", "audit", runs, columns),
    ),
    runs.some((run) => run.stock_in) &&
      renderPanel(
        "The designs",
        "Compare two speeds only if the rows agree on syncing and on the work.",
        renderTable("The designs", "designs", runs, designColumns),
      ),
  ];
}

/** @param {boolean | null} value */
function formatBoolean(value) {
  return value === null ? "–" : value ? "yes" : "no";
}

/** @param {string} name @param {"hot" | "rest"} group @returns {Column[]} */
function buildGroupColumns(name, group) {
  return [
    [`${name}: sales a second`, (run) => formatCount(run[group]?.sales_per_second ?? 0)],
    [`${name}: p99, ms`, (run) => formatDecimal(run[group]?.p99_ms ?? null)],
    [`${name}: busy`, (run) => formatCount(run[group]?.busy ?? 0)],
  ];
}

/** @param {string} label @param {string} className @param {Run[]} runs @param {Column[]} columns */
function renderTable(label, className, runs, columns) {
  const headings = ["Strategy", ...columns.map(([name]) => name)].map((name) =>
    h("th", { scope: "col" }, name),
  );
  const rows = groupByStrategy(runs)
    .flat()
    .map((run) =>
      h(
        "tr",
        {},
        h("th", { scope: "row", class: "name" }, run.strategy),
        columns.map(([, cell]) => h("td", {}, cell(run))),
      ),
    );
  const head = h("thead", {}, h("tr", {}, headings));
  return renderScroller(label, h("table", { class: className }, head, h("tbody", {}, rows)));
}

/** The throughput metric of a report. @param {BenchReport} report @returns {Speed} */
function getSpeedMetric(report) {
  return report.settings.sold_out ? "answers_per_second" : "sales_per_second";
}

/** The server's comparison at one choice of the swept settings, and a pair of curves for each. @param {BenchReport} report */
export function renderCharts(report) {
  const [{ swept, comparisons }, speed] = [report, getSpeedMetric(report)];
  const selected = [...comparisons[comparisons.length - 1].at];
  /** Those at the chosen value of every setting but the one at index `freeIndex`. @param {number} [freeIndex] */
  const filterComparisons = (freeIndex) =>
    comparisons.filter(({ at }) =>
      at.every((value, index) => index === freeIndex || value === selected[index]),
    );
  const collectRuns = (/** @type {Comparison[]} */ subset) =>
    [...new Set(subset.flatMap(({ runs }) => runs))].map((index) => report.runs[index]);

  const sentence = h("p", { class: "ranking", role: "status" });
  const grid = h("div", { class: "charts" });
  const draw = () => {
    const [current] = filterComparisons();
    const curves = swept.map((setting, index) => [
      renderSweepChart(collectRuns(filterComparisons(index)), setting, speed, SPEED_NAMES[speed]),
      renderSweepChart(collectRuns(filterComparisons(index)), setting, "p99_ms", "99th percentile in ms"),
    ]);
    setChildren(sentence, current?.sentence ?? "Nothing was measured at these settings.");
    setChildren(
      grid,
      current && [
        renderSpeedChart(collectRuns([current]), speed),
        renderLatencyChart(collectRuns([current])),
      ],
      curves,
    );
  };
  draw();

  const menus = swept.map((setting, index) => {
    const values = [...new Set(comparisons.map(({ at }) => at[index]))].sort(compareAscending);
    const choose = (/** @type {SettingValue} */ next) => {
      selected[index] = next;
      draw();
    };
    return renderField(SETTING_NAMES[setting], renderSelect(values, String, selected[index], choose));
  });
  const hint = "The sentence and the bars below are for these settings. Each curve changes one setting.";
  return [
    swept.length > 0 && h("div", { class: "toolbar" }, menus, h("p", { class: "muted" }, hint)),
    sentence,
    grid,
  ];
}

/** Limits on the validity of the figures. @param {BenchReport} report */
export function renderCaveats(report) {
  return [
    report.caveats.length > 0 &&
      h(
        "ul",
        { class: "notice caveats" },
        report.caveats.map((note) => h("li", {}, renderInlineCode(note))),
      ),
    renderUnavailable(report.unavailable),
  ];
}
