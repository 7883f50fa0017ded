// The race: each strategy in turn sells a small stock, is timed on a large one, and is audited.

import { streamUpdates } from "../api.js";
import { setChildren, h, renderHeading } from "../ui/dom.js";
import { createLane, renderLaneHeading } from "../ui/lane.js";
import { showError } from "../ui/notice.js";
import { renderAuditTable, renderCaveats, renderCharts } from "../ui/results.js";
import { findStrategy } from "../ui/subject.js";
import { renderLabel } from "../ui/verdict.js";
import { renderExternalLoad } from "./own-load.js";
import { createRaceForm } from "./race-form.js";

/** @param {BenchReport} report @param {string} fileUrl */
function renderResults(report, fileUrl) {
  const save = h(
    "a",
    { class: "button", href: fileUrl, download: "stocklock-race.html" },
    "Save as a report",
  );
  const words = [h("h2", {}, report.headline), h("p", { class: "lead" }, report.conditions)];
  return [
    h("header", { class: "conclusion" }, h("div", { role: "status" }, words), save),
    renderCaveats(report),
    report.runs.length > 0 && [renderCharts(report), renderAuditTable(report)],
  ];
}

/** @param {Catalog} catalog @returns {View} */
export function createRaceView(catalog) {
  const form = createRaceForm(catalog);
  const track = h("section", { class: "card lanes", "aria-label": "The race" });
  const errors = h("div");
  const outcome = h("div", { class: "stack" });
  /** @type {AbortController | null} */
  let running = null;
  /** The results on the screen, as a file. Each tab keeps its own. */
  let fileUrl = "";

  /** Replaces the last race with lanes that are ready to start. @param {RaceRequest} request */
  function resetLanes({ strategies, stock }) {
    const createStrategyLane = (/** @type {string} */ strategy) =>
      createLane(strategy, findStrategy(catalog, { strategy }).summary, stock);
    const lanes = new Map(strategies.map((strategy) => [strategy, createStrategyLane(strategy)]));
    for (const each of lanes.values()) each.update({ status: "Ready" });
    const empty = h("p", { class: "notice" }, "Choose at least one strategy.");
    setChildren(
      track,
      lanes.size ? [renderLaneHeading(), [...lanes.values()].map((each) => each.element)] : empty,
    );
    setChildren(outcome);
    URL.revokeObjectURL(fileUrl);
    return lanes;
  }

  /** @param {RaceRequest} request @param {AbortSignal} signal */
  async function runRace(request, signal) {
    /** The last race stays on the screen until the server has accepted this one. */
    const progress = /** @type {{unfinished?: ReturnType<typeof resetLanes>, last?: RaceFinish}} */ ({});
    const handleUpdate = (/** @type {RaceUpdate} */ message) => {
      progress.unfinished ??= resetLanes(request);
      const own = progress.unfinished.get(message.strategy);
      if (message.update === "progress") {
        own?.update({ ...message.lane, rate: message.rate, isLive: true, status: message.status });
      } else {
        own?.update({
          ...message.lane,
          rate: message.rate,
          isLive: false,
          status: renderLabel(message.lane.label),
        });
        progress.unfinished.delete(message.strategy);
        progress.last = message;
      }
    };
    setChildren(errors);
    await streamUpdates("race", request, signal, handleUpdate).catch((error) => {
      const title = progress.unfinished ? "The race stopped early" : "The race did not start";
      if (!signal.aborted) showError(errors, title, error);
    });
    for (const each of progress.unfinished?.values() ?? [])
      each.update({ isLive: false, rate: null, status: "Stopped" });
    if (!progress.last) return;
    fileUrl = URL.createObjectURL(new Blob([progress.last.file], { type: "text/html" }));
    setChildren(outcome, renderResults(progress.last.results, fileUrl));
  }

  form.element.addEventListener(
    "input",
    () => running || outcome.hasChildNodes() || resetLanes(form.readRequest()),
  );
  form.element.addEventListener("submit", async (event) => {
    event.preventDefault();
    if (running) return;
    running = new AbortController();
    form.showRunning(true);
    track.scrollIntoView({ block: "nearest" });
    await runRace(form.readRequest(), running.signal);
    running = null;
    form.showRunning(false);
  });
  form.onStop(() => running?.abort());
  form.showRunning(false);
  resetLanes(form.readRequest());

  const element = h(
    "div",
    { class: "stack" },
    renderHeading(
      "Which strategies oversell?",
      "Many buyers order one item at the same time, on real servers. The strategies run one after another. A bar that crosses the stock line has sold more than the stock.",
    ),
    errors,
    h("div", { class: "race" }, form.element, track),
    outcome,
    // Its reads would slow the race, and keep its round trips from being counted.
    renderExternalLoad(catalog.strategies, () => running !== null),
  );
  return { element };
}
