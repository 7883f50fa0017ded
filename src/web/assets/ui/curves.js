// A sweep: one figure against one setting, with a curve for each strategy and its name at the end.

import { renderPanel, svg } from "./dom.js";
import { formatDecimal, createLogScale } from "./format.js";
import { SETTING_NAMES, groupByStrategy, listValues } from "./settings.js";
import { hasFailed, describeSigns } from "./verdict.js";

/** A phone gets a narrower drawing, since a scaled one could not be read. */
const WIDTH = innerWidth < 560 ? 340 : 560;
const FRAME = { width: WIDTH, left: 44, right: WIDTH - 152, top: 14, below: 50 };
const LABEL_HEIGHT = 18;
const LINE_STYLES = 6;

/**
 * Moves labels apart as little as it can, keeping them above `floor`.
 * @param {number[]} heights From the top.
 * @param {number} floor
 */
function spreadLabels(heights, floor) {
  let above = -Infinity;
  const pushedDown = heights.map((y) => (above = Math.max(y, above + LABEL_HEIGHT)));
  return pushedDown.map((y, index) => Math.min(y, floor - (heights.length - 1 - index) * LABEL_HEIGHT));
}

/** A dot, or a cross where the audit failed. @param {{x: number, y: number, run: Run, tooltip: string}} point */
function renderMarker({ x, y, run, tooltip }) {
  const title = svg("title", {}, tooltip);
  if (!hasFailed(run)) return svg("circle", { class: run.label.tone, cx: x, cy: y, r: 4 }, title);
  return svg("path", { class: "cross", d: `M${x - 5} ${y - 5}l10 10m0 -10l-10 10` }, title);
}

/** @param {Run[]} runs @param {Setting} setting @param {Speed | "p99_ms"} metric @param {string} title */
export function renderSweepChart(runs, setting, metric, title) {
  const strategies = groupByStrategy(runs);
  const bottom = FRAME.top + Math.max(240, strategies.length * LABEL_HEIGHT);
  const steps = listValues(runs, setting);
  const { normalize, ticks } = createLogScale(runs.map((run) => run[metric] ?? 0));
  const stride = (FRAME.right - FRAME.left - 16) / Math.max(1, steps.length - 1);
  const getX = (/** @type {SettingValue} */ step) => FRAME.left + 16 + steps.indexOf(step) * stride;
  const getY = (/** @type {number} */ value) => bottom - normalize(value) * (bottom - FRAME.top);

  const getPoints = (/** @type {Run} */ run) => {
    const own = run[setting];
    const value = run[metric];
    if (value === null) return [];
    // A strategy that ignores the setting ran once, and is a level line.
    return (own === null ? steps : [own]).map((step) => {
      return {
        x: getX(step),
        y: getY(value),
        run,
        tooltip: `${run.strategy} at ${step}: ${formatDecimal(value)}`,
      };
    });
  };
  const curves = strategies
    .map((own) => own.flatMap(getPoints).sort((one, other) => one.x - other.x))
    .flatMap((points, index) => (points.length ? { points, index, end: points[points.length - 1] } : []))
    .sort((one, other) => one.end.y - other.end.y);
  const labelHeights = spreadLabels(
    curves.map(({ end }) => end.y),
    bottom,
  );
  const drawn = curves.map(({ points, index, end }, rank) =>
    svg(
      "g",
      { class: `curve style-${index % LINE_STYLES}` },
      svg("polyline", { points: points.map(({ x, y }) => `${x},${y}`).join(" ") }),
      svg("path", { class: "leader", d: `M${end.x + 8} ${end.y}L${FRAME.right + 24} ${labelHeights[rank]}` }),
      points.map(renderMarker),
      svg("text", { x: FRAME.right + 28, y: labelHeights[rank] }, end.run.strategy),
    ),
  );

  const name = SETTING_NAMES[setting];
  const label = `${title}, by ${name.toLowerCase()}`;
  const chart = svg(
    "svg",
    {
      class: "curves",
      viewBox: `0 0 ${FRAME.width} ${bottom + FRAME.below}`,
      role: "img",
      "aria-label": label,
    },
    ticks.map(({ value, label }) => [
      svg("path", { class: "rule", d: `M${FRAME.left} ${getY(value)}H${FRAME.right}` }),
      svg("text", { class: "end", x: FRAME.left - 6, y: getY(value) }, label),
    ]),
    steps.map((step) => svg("text", { class: "middle", x: getX(step), y: bottom + 18 }, step)),
    svg("text", { class: "middle", x: (FRAME.left + FRAME.right) / 2, y: bottom + 40 }, name),
    drawn,
  );
  const note = ["Log scale: each line is ten times the one below.", describeSigns(runs, "○")];
  return renderPanel(label, note, chart);
}
