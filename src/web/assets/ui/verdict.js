// Draws the server's verdicts. Each has a sign and words, so that none depends on its colour.

import { h } from "./dom.js";

const SIGNS = { good: "✓", bad: "✕", doubt: "?" };

/** @param {Label} label */
export function renderLabel({ tone, words }) {
  return h("span", { class: `stamp ${tone}` }, `${SIGNS[tone]} ${words}`);
}

/** @param {Run} run */
export function hasFailed(run) {
  return run.label.tone === "bad";
}

/** The sign after the name of a run that did not pass. @param {Run} run */
export function getSign({ label }) {
  return label.tone !== "good" && ` ${SIGNS[label.tone]}`;
}

/** What a chart's signs mean. @param {Run[]} runs @param {string} [inconclusiveSign] */
export function describeSigns(runs, inconclusiveSign = SIGNS.doubt) {
  const hasInconclusive = runs.some((run) => run.label.tone === "doubt");
  return [
    runs.some(hasFailed) && " ✕ failed the audit.",
    hasInconclusive && ` ${inconclusiveSign} has no clear result.`,
  ];
}
