// The race's settings.

import { ignoreRepeatedClicks } from "../ui/clicks.js";
import { renderField, h } from "../ui/dom.js";
import { renderUnavailable } from "../ui/notice.js";
import { listUnavailable } from "../ui/subject.js";

const DEFAULT_STRATEGIES = ["naive", "local-mutex", "watchdog", "segmented", "batched"];

/** @param {Catalog} catalog */
export function createRaceForm({ strategies, race_limits }) {
  const boxes = strategies.map(({ name, reason }) =>
    h("input", {
      type: "checkbox",
      value: name,
      checked: DEFAULT_STRATEGIES.includes(name),
      disabled: Boolean(reason),
    }),
  );
  const chips = strategies.map(({ name, summary }, index) =>
    h("label", { class: "chip", title: summary }, boxes[index], name),
  );
  /** @param {keyof Catalog["race_limits"]} name @param {number} value */
  const renderNumberInput = (name, value) =>
    h("input", {
      type: "number",
      required: true,
      value,
      min: race_limits[name].start,
      max: race_limits[name].end,
    });
  const stock = renderNumberInput("stock", 200);
  const buyers = renderNumberInput("buyers", 50);
  const work = renderNumberInput("work_ms", 5);
  const startButton = h("button", { class: "primary" }, "Start the race");
  // Not the submit button, so that Enter in a field cannot stop a race.
  const stopButton = h("button", { class: "primary", type: "button" }, "Stop");
  const element = h(
    "form",
    { class: "card race-form" },
    h("fieldset", { class: "chips" }, h("legend", { class: "eyebrow" }, "Strategies"), chips),
    h(
      "div",
      { class: "toolbar" },
      renderField("Stock", stock),
      renderField("Buyers", buyers),
      renderField("Work, ms", work),
      [startButton, stopButton].map(ignoreRepeatedClicks),
    ),
    renderUnavailable(listUnavailable(strategies)),
  );
  return {
    element,
    /** @returns {RaceRequest} */
    readRequest: () => ({
      strategies: boxes.filter((box) => box.checked).map((box) => box.value),
      stock: stock.valueAsNumber || 0,
      buyers: buyers.valueAsNumber,
      work_ms: work.valueAsNumber,
    }),
    /** @param {() => void} stop */
    onStop: (stop) => stopButton.addEventListener("click", stop),
    /** @param {boolean} isRunning */
    showRunning(isRunning) {
      const [shown, hidden] = isRunning ? [stopButton, startButton] : [startButton, stopButton];
      const hadFocus = document.activeElement === hidden;
      [shown.hidden, hidden.hidden] = [false, true];
      if (hadFocus) shown.focus({ preventScroll: true });
    },
  };
}
