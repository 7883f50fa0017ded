// Charts with a row for each strategy.

import { h, renderPanel } from "./dom.js";
import { formatCount, formatDecimal, createLogScale } from "./format.js";
import { getSign, describeSigns } from "./verdict.js";

/** @type {Record<Speed, string>} */
export const SPEED_NAMES = { sales_per_second: "Sales a second", answers_per_second: "Answers a second" };

/** @param {Run} run @param {Child} drawing @param {string} valueText */
function renderChartRow(run, drawing, valueText) {
  return h(
    "li",
    { class: run.label.tone },
    h("span", { class: "name" }, run.strategy, getSign(run)),
    h("span", { class: "plot" }, drawing),
    h("span", { class: "figure" }, valueText),
  );
}

/** @param {Run[]} runs @param {Speed} speed */
export function renderSpeedChart(runs, speed) {
  const maximum = Math.max(1, ...runs.map((run) => run.spread[speed]?.[1] ?? 0));
  const rows = runs.map((run) => {
    const [low, high] = run.spread[speed] ?? [0, 0];
    const range = low < high && h("i", { class: "range", "--from": low / maximum, "--to": high / maximum });
    return renderChartRow(
      run,
      [h("i", { class: "bar", "--to": run[speed] / maximum }), range],
      formatCount(run[speed]),
    );
  });
  const note = [
    "Longer is better.",
    describeSigns(runs),
    runs.some((run) => run.trials.length > 1) && " The line goes from the slowest trial to the fastest.",
  ];
  return renderPanel(SPEED_NAMES[speed], note, h("ul", { class: "chart" }, rows));
}

/** @param {Run[]} runs */
export function renderLatencyChart(runs) {
  const { normalize, ticks } = createLogScale(runs.flatMap((run) => [run.p50_ms ?? 0, run.p99_ms ?? 0]));
  const rows = runs.map((run) => {
    const span = h("i", {
      class: "span",
      "--from": normalize(run.p50_ms ?? 0),
      "--to": normalize(run.p99_ms ?? 0),
    });
    return renderChartRow(
      run,
      run.p99_ms !== null && span,
      `${formatDecimal(run.p50_ms)} / ${formatDecimal(run.p99_ms)}`,
    );
  });
  const labels = ticks.map((tick) => h("span", { "--from": normalize(tick.value) }, tick.label));
  const axis = h("li", { class: "axis", "aria-hidden": "true" }, h("span", { class: "plot" }, labels));
  return renderPanel(
    "Latency, ms",
    "From the median ○ to the 99th percentile ●. Left is better.",
    h("ul", { class: "chart ruled", "--decades": ticks.length - 1 }, rows, axis),
  );
}
