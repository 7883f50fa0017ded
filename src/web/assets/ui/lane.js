// One strategy's sale as it happens: a bar of sales beside the stock line, and a bar of what is left.

import { setChildren, h, setAttributes } from "./dom.js";
import { formatCount } from "./format.js";

/** Past the line the scale is logarithmic, and ends at this many times the stock. */
const MAX_OVERSOLD_RATIO = 12;

/** @typedef {LaneFigures & {rate: number | null, status: Child, isLive: boolean}} LaneState */

/** The heading over some lanes. */
export function renderLaneHeading() {
  const labels = h(
    "span",
    { class: "track" },
    h("span", {}, "The stock line"),
    h("span", {}, "Oversold, log scale"),
  );
  const heading = { class: "lane lane-heading eyebrow", "aria-hidden": "true" };
  return h("div", heading, labels, h("span", { class: "rate" }, "Sales a second"));
}

/** @param {string} name @param {string} summary @param {number} stocked */
export function createLane(name, summary, stocked) {
  const status = h("span", { class: "status" });
  const rateLabel = h("span", { class: "rate" });
  const soldLabel = h("b", { class: "sold" });
  const excessLabel = h("b", { class: "over" });
  const remainingLabel = h("span");
  const noteLine = h("p", { class: "note" });
  const element = h(
    "div",
    { class: "lane", role: "group", "aria-label": name },
    h("span", { class: "who" }, h("span", { class: "name", title: summary }, name), status),
    h(
      "span",
      { class: "track" },
      soldLabel,
      excessLabel,
      h("span", { class: "within" }, h("i")),
      h("span", { class: "beyond" }, h("i")),
      h("span", { class: "shelf" }, h("span", {}, h("i")), remainingLabel),
    ),
    rateLabel,
    noteLine,
  );
  /** @type {LaneState} */
  const laneState = { stocked, sold: 0, remaining: stocked, held: 0, rate: null, status: "", isLive: false };

  /** @param {Partial<LaneState>} change */
  function update(change) {
    const { stocked, sold, remaining, held, excess, note, rate, isLive } = Object.assign(laneState, change);
    const denominator = Math.max(1, stocked);
    setAttributes(element, {
      "data-live": isLive,
      "--sold": Math.min(1, sold / denominator),
      "--over": Math.min(1, Math.log(Math.max(1, sold / denominator)) / Math.log(MAX_OVERSOLD_RATIO)),
      "--left": Math.min(1, remaining / denominator),
    });
    setChildren(soldLabel, `${formatCount(sold)} sold of ${formatCount(stocked)}`);
    setChildren(excessLabel, excess);
    setChildren(
      remainingLabel,
      held > 0 && `${formatCount(held)} reserved, `,
      `${formatCount(remaining)} left in stock`,
    );
    setChildren(rateLabel, rate === null ? "–" : [formatCount(rate), h("small", {}, "/s")]);
    setChildren(status, laneState.status);
    setChildren(noteLine, note);
  }
  return { element, update };
}
