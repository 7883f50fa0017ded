// What a standalone `serve --lab` shows. It starts no processes, so it has no race and no lessons.

import { getJson } from "../api.js";
import { h, renderHeading, renderPanel } from "../ui/dom.js";
import { renderUnavailable, renderError, renderInlineCode } from "../ui/notice.js";
import { listUnavailable } from "../ui/subject.js";
import { renderExternalLoad } from "./own-load.js";

/** @param {Strategy[]} strategies */
function renderStrategies(strategies) {
  const ready = strategies.filter(({ reason }) => !reason);
  const terms = ready.map(({ name, summary }) =>
    h("div", {}, h("dt", { class: "name" }, name), h("dd", {}, summary)),
  );
  const note = ["Each strategy has its own stock. ", h("a", { href: "/openapi.json" }, "All routes")];
  return [
    renderExternalLoad(ready, () => false),
    renderPanel(
      "Strategies",
      note,
      h("dl", { class: "facts" }, terms),
      renderUnavailable(listUnavailable(strategies)),
    ),
  ];
}

export async function renderInstanceView() {
  const body = await getJson("/strategies").then(
    ({ strategies }) => renderStrategies(strategies),
    (error) => renderError("The strategies cannot be listed", error),
  );
  const lead = "For the race, the lessons, the scheduler's game and the matrix, run `stocklock demo`.";
  return h("div", { class: "stack" }, renderHeading("One lab instance", renderInlineCode(lead)), body);
}
