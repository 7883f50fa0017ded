// A strategy's few steps, and who is at which.

import { h } from "./dom.js";

/** A buyer's letter, as it is drawn everywhere. @param {string} name */
export function renderBadge(name) {
  return h("span", { class: "badge", "data-buyer": name }, name);
}

/** @param {Strategy} strategy @param {number | null} currentIndex @param {{name: string, step: number | null}[]} buyers */
export function renderSteps(strategy, currentIndex, buyers) {
  const items = strategy.steps.map(([, text], index) => {
    const present = buyers.filter(({ step }) => step === index).map(({ name }) => renderBadge(name));
    return h(
      "li",
      { "aria-current": index === currentIndex && "step" },
      h("span", {}, text),
      h("span", { class: "present" }, present),
    );
  });
  return h("ol", { class: "steps" }, items);
}
