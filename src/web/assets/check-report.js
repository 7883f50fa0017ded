// Draws the file that `check --report` writes. It is joined into one script with the modules that it
// imports, so their top-level names must differ.

import { setChildren, h, renderHeading, renderPanel, renderScroller } from "./ui/dom.js";
import { renderInlineCode } from "./ui/notice.js";
import { createTimeline } from "./ui/timeline.js";
import { renderLabel } from "./ui/verdict.js";

/**
 * @typedef {object} Finding
 * @property {string} verdict
 * @property {string} explanation
 * @property {string | null} fix
 * @property {string | null} lesson
 * @property {string | null} replay
 * @property {number | null} stocked
 * @property {string[]} differences
 * @property {TimelineEvent[]} events
 * @property {number | null} wrong_at
 */

/** @typedef {Finding & {scenario: string | null, fault: string, schedules: number, other_findings: Finding[], notes: string[]}} FaultReport */

/** @type {{check: {file: string, faults: FaultReport[]}, conclusion: string, tones: Label["tone"][]}} */
const { check, conclusion, tones } = JSON.parse(document.getElementById("report")?.textContent ?? "");

/** @param {Finding} finding */
function renderFindingTimeline({ events, wrong_at, stocked }) {
  // A lesson shows its commands apart from its steps. Here they are the steps.
  const steps = events.map((event) =>
    event.kind === "command"
      ? { ...event, kind: "step", text: `${event.command} →\u00a0${event.reply}` }
      : event,
  );
  const names = [...new Set(events.map(({ buyer }) => buyer))].filter(Boolean).sort();
  const buyers = names.map((name) => ({ name, instance: { A: 1, B: 2 }[String(name)] ?? "1 or 2" }));
  const recording = /** @type {Recording} */ ({ buyers, events: steps, wrong_at });
  const hasLock = events.some(({ holder }) => holder);
  const strategy = /** @type {Strategy} */ ({ properties: hasLock ? { distributed: true } : null });
  const leaseMs = Math.max(1, ...events.map((event) => event.lease_left_ms ?? 0));
  const { element } = createTimeline(recording, strategy, () => leaseMs);
  // The last two rows are the stock and the sales, which a scenario does not have.
  if (stocked === null) for (const row of [...element.querySelectorAll("tr")].slice(-2)) row.remove();
  return element;
}

/** @param {Finding} finding @param {Label["tone"]} tone */
function renderCheckFinding(finding, tone) {
  const { verdict, explanation, differences, fix, lesson, replay } = finding;
  return [
    h("p", {}, renderLabel({ tone, words: verdict }), " ", renderInlineCode(explanation)),
    differences.map((difference) => h("p", {}, h("code", {}, difference))),
    replay && renderScroller("Timeline", renderFindingTimeline(finding)),
    fix && h("p", {}, h("strong", {}, "Fix: "), renderInlineCode(fix)),
    lesson && h("p", {}, h("strong", {}, "See: "), h("code", {}, `stocklock lesson ${lesson}`)),
    replay && h("p", {}, h("strong", {}, "Play it again: "), h("code", {}, `--replay ${replay}`)),
  ];
}

/** @param {FaultReport} report @param {number} index */
function renderFaultPanel(report, index) {
  const { scenario, fault, schedules, other_findings, notes } = report;
  return renderPanel(
    (scenario ? `${scenario}: ` : "") + (fault === "none" ? "With no fault" : `Under ${fault}`),
    `${schedules} ${schedules === 1 ? "schedule" : "schedules"}`,
    [report, ...other_findings].map((finding) => renderCheckFinding(finding, tones[index])),
    notes.map((note) => h("p", {}, renderInlineCode(note))),
  );
}

setChildren(
  document.getElementsByTagName("main")[0],
  renderHeading(check.file, conclusion),
  check.faults.map(renderFaultPanel),
);
