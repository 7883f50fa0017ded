// The commands and SQL statements of a lesson so far, each with its reply.

import { h, renderPanel, renderScroller, setAttributes } from "./dom.js";
import { renderBadge } from "./steps.js";

/** A short line that opens to the whole command, and to its Lua script. @param {TimelineEvent} event @param {Play["scripts"]} scripts */
function renderEntry({ buyer, text, command = "", reply }, scripts) {
  const script = Object.entries(scripts).find(([hash]) => command.includes(hash))?.[1];
  /** @param {string} name @param {string} [value] */
  const renderTerm = (name, value) =>
    value !== undefined && [h("dt", { class: "eyebrow" }, name), h("dd", {}, value)];
  const parts = [
    renderTerm("Command", command),
    renderTerm("Reply", reply),
    renderTerm("Lua script", script),
  ];
  return h(
    "li",
    {},
    h(
      "details",
      {},
      h("summary", {}, buyer && renderBadge(buyer), text.replace(" -> ", " →\u00a0")),
      h("dl", {}, parts),
    ),
  );
}

/** @param {Play} play */
export function createCommandLog({ events, scripts }) {
  const entries = events.flatMap((event, index) =>
    event.kind === "command" ? { index, item: renderEntry(event, scripts) } : [],
  );
  const box = renderScroller(
    "Commands",
    h(
      "ol",
      { class: "commands" },
      entries.map(({ item }) => item),
    ),
  );
  const note = entries.length
    ? "Command → reply. Open a line to see all of it. A waiter's repeated attempts are left out."
    : "No command was recorded in this play.";

  /** Shows the commands before event `currentIndex`, and marks those after event `previousIndex`. @param {number} previousIndex @param {number} currentIndex */
  function show(previousIndex, currentIndex) {
    for (const { index, item } of entries)
      setAttributes(item, {
        hidden: index > currentIndex,
        "aria-current": index > previousIndex && index <= currentIndex && "step",
      });
    box.scrollTop = box.scrollHeight;
  }
  return { element: renderPanel("Commands", note, box), show };
}
