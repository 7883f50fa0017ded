// Plays one recorded lesson, or steps through it.

import { createCommandLog } from "../ui/commands.js";
import { setChildren, h, renderScroller, setAttributes } from "../ui/dom.js";
import { createSourceViewer } from "../ui/source.js";
import { renderBadge, renderSteps } from "../ui/steps.js";
import { formatSubject } from "../ui/subject.js";
import { createTimeline } from "../ui/timeline.js";
import { renderLabel } from "../ui/verdict.js";

const FRAME_INTERVAL_MS = 1100;

/** @param {import("../ui/timeline.js").Frame} frame */
function renderCaption({ buyer, text, note, isWrong }) {
  const detail = isWrong ? h("span", { class: "damage" }, "This is where it goes wrong.") : note;
  return [h("strong", {}, buyer && renderBadge(buyer), text), h("span", { class: "muted" }, detail)];
}

/** The step that each buyer took last, until its response. @param {Buyer[]} buyers @param {TimelineEvent[]} events */
function findBuyerSteps(buyers, events) {
  return buyers.map(({ name }) => {
    const own = events.filter(({ buyer }) => buyer === name);
    const last = own.findLast(
      ({ step, kind }) => step !== null || ["answered", "killed", "reply_lost"].includes(kind),
    );
    return { name, step: last?.step ?? null };
  });
}

/** @param {Play} play @param {Lesson} lesson @param {Strategy} strategy @param {Child} nextLink What to offer at the end. */
export function createPlayer(play, lesson, strategy, nextLink) {
  const getLeaseMs = (/** @type {string} */ holder) =>
    lesson.setup.instances[(play.buyers.find(({ name }) => name === holder)?.instance ?? 1) - 1].lease_ms;
  const lanes = createTimeline(play, strategy, getLeaseMs);
  const last = lanes.frames.length - 1;
  const commands = createCommandLog(play);
  const source = createSourceViewer(play.source);
  let position = 0;
  let timer = 0;

  const caption = h("p", { class: "caption", role: "status" });
  const stepList = h("div");
  const ending = h("div", { role: "status" });
  const slider = h("input", {
    type: "range",
    min: 0,
    max: last,
    "aria-label": "Moment",
    oninput: () => seek(slider.valueAsNumber),
  });
  const toggle = h("button", { class: "primary", onclick: () => (timer ? seek(position) : resume()) });

  const verdict = h(
    "div",
    { class: `ending ${play.label.tone}` },
    h("div", {}, renderLabel(play.label), h("p", {}, play.explanation)),
    nextLink,
  );

  function draw() {
    const frame = lanes.frames[position];
    lanes.showFrame(position);
    setChildren(caption, renderCaption(frame));
    commands.show(lanes.frames[position - 1]?.index ?? -1, position === last ? Infinity : frame.index);
    source.show(play.source.marks[frame.index]);
    setChildren(
      stepList,
      renderSteps(strategy, frame.step, findBuyerSteps(play.buyers, lanes.frames.slice(0, position + 1))),
    );
    setChildren(ending, position === last && verdict);
    ending.firstElementChild?.scrollIntoView({ block: "nearest" });
    setChildren(toggle, timer ? "Pause" : position === last ? "Replay" : "Play");
    slider.valueAsNumber = position;
    setAttributes(slider, { "aria-valuetext": `${position + 1} of ${last + 1}` });
  }

  /** Pauses at a frame. @param {number} to */
  function seek(to) {
    clearInterval(timer);
    [position, timer] = [Math.max(0, Math.min(last, to)), 0];
    draw();
  }

  function resume() {
    seek(position === last ? 0 : position);
    timer = window.setInterval(() => (++position >= last ? seek(last) : draw()), FRAME_INTERVAL_MS);
    draw();
  }

  const transport = h(
    "div",
    { class: "transport" },
    toggle,
    h("button", { onclick: () => seek(position - 1) }, "← Back"),
    h("button", { onclick: () => seek(position + 1) }, "Step →"),
    slider,
    h("button", { onclick: () => seek(last) }, "To the end"),
  );
  // The timeline scrolls to the current frame by itself, so its arrow keys step too.
  const timeline = renderScroller("Timeline", lanes.element);
  timeline.addEventListener("keydown", (event) => {
    if (!["ArrowLeft", "ArrowRight"].includes(event.key) || event.altKey || event.metaKey) return;
    event.preventDefault();
    event.stopPropagation();
    seek(position + (event.key === "ArrowLeft" ? -1 : 1));
  });
  const element = h(
    "div",
    { class: "player" },
    h("div", { class: "card stack" }, caption, timeline, transport),
    h(
      "aside",
      { class: "card panel" },
      h(
        "header",
        {},
        h("h2", { class: "name" }, formatSubject(play)),
        h("p", { class: "muted" }, strategy.summary),
      ),
      stepList,
    ),
    ending,
    h("div", { class: "behind" }, commands.element, source.element),
  );
  return {
    element,
    stop: () => clearInterval(timer),
    step: (/** @type {number} */ by) => seek(position + by),
  };
}
