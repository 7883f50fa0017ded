// A history as swim lanes: one for each buyer, then the lock, its lease and the stock.

import { h } from "./dom.js";
import { formatCount } from "./format.js";
import { renderBadge } from "./steps.js";

/** Longer words than these get a wide column rather than a tall one. */
const LONG_TEXT = 18;
const LOOK_AHEAD_PX = 32;
const FAULTS = ["paused", "resumed", "killed", "fault", "reply_lost", "renewal_held"];

/**
 * The events that get a column, each with its index among all. Commands get none, and nor does a
 * first order, since its next step shows it.
 * @param {Recording} recording
 */
export function selectFrames(recording) {
  const frames = recording.events.map((event, index) => ({
    ...event,
    index,
    isWrong: index === recording.wrong_at,
  }));
  return frames.filter(
    ({ kind, again, isWrong }) => isWrong || (kind !== "command" && (kind !== "asked" || again)),
  );
}

/** @typedef {ReturnType<typeof selectFrames>[number]} Frame */

/** @param {Frame} frame */
function renderEvent(frame) {
  const tone = frame.isWrong ? "wrong" : FAULTS.includes(frame.kind) ? "fault" : frame.kind;
  const attributes = { class: "event", "data-tone": tone, "data-long": frame.text.length > LONG_TEXT };
  return h(
    "span",
    attributes,
    frame.isWrong && "✕\u00a0",
    frame.text.replace(/(?<=instance|token) /, "\u00a0"),
  );
}

/** Each buyer's line is solid while its request runs, and dotted while it is blocked. @param {string} name @param {Frame[]} frames */
function renderBuyerCells(name, frames) {
  let line = "none";
  return frames.map((frame) => {
    if (frame.buyer !== name) return h("td", { "data-line": line });
    if (["answered", "killed", "reply_lost"].includes(frame.kind)) line = "none";
    else line = ["paused", "waiting", "blocked"].includes(frame.kind) ? "held-up" : "running";
    return h("td", { "data-line": line }, renderEvent(frame));
  });
}

/**
 * A row for each lock: there is one for each segment, and one mutex in each instance. The first row
 * also has the store's own events.
 * @param {Frame[]} frames
 * @param {Strategy} strategy
 * @returns {[label: string, cells: HTMLElement[]][]}
 */
function renderLockRows(frames, { properties }) {
  const locks = properties ? Math.max(1, ...frames.map(({ holders }) => holders.length)) : 1;
  const name = properties?.distributed ? "Lock" : "Mutex";
  return Array.from({ length: locks }, (_, lock) => {
    const cells = frames.map((frame) => {
      const holder = frame.holders[lock];
      const band = holder && h("span", { class: "band", "data-buyer": holder }, holder);
      return h("td", {}, lock === 0 && frame.buyer === null && renderEvent(frame), band);
    });
    return [properties ? `${name} ${locks > 1 ? lock + 1 : "held by"}` : "No lock", cells];
  });
}

/**
 * Each cell slopes from the lease's remaining time in the previous frame to that in this one.
 * @param {Frame[]} frames
 * @param {Strategy} strategy
 * @param {(buyer: string) => number} getLeaseMs
 */
function renderLeaseCells(frames, strategy, getLeaseMs) {
  return frames.map((frame, index) => {
    const before = frames[index - 1];
    const hasExpired = frame.cause === "expired" && before?.lease_left_ms != null;
    const [holder, leftMs] = hasExpired ? [frame.whose, 0] : [frame.holder, frame.lease_left_ms];
    if (!holder) return h("td");
    if (leftMs === null) return h("td", { class: "muted" }, strategy.has_session ? "session" : "none");
    const earlierMs = before?.holder === holder ? (before.lease_left_ms ?? leftMs) : leftMs;
    const [from, to] = [earlierMs, leftMs].map((ms) => Math.min(1, ms / getLeaseMs(holder)));
    const slope = { class: "slope", "data-buyer": holder, "--from": from, "--to": to };
    return h("td", {}, h("span", slope, `${(leftMs / 1000).toFixed(1)} s`));
  });
}

/** @param {Frame[]} frames @param {"remaining" | "sold"} counter  */
function renderStockCells(frames, counter) {
  return frames.map((frame, index) => {
    const isNew = frame.kind === "wrote" || (index > 0 && frame[counter] !== frames[index - 1][counter]);
    const attributes = { class: "tally", "data-new": isNew, "data-wrong": isNew && frame.shows_lost_update };
    return h("td", {}, h("span", attributes, frame[counter]));
  });
}

/**
 * @param {Recording} recording
 * @param {Strategy} strategy
 * @param {(buyer: string) => number} getLeaseMs
 */
export function createTimeline(recording, strategy, getLeaseMs) {
  const frames = selectFrames(recording);
  /** @param {Child} label @param {HTMLElement[]} cells @param {Attributes} [attributes] */
  const renderRow = (label, cells, attributes) =>
    h("tr", attributes, h("th", { scope: "row" }, label), cells);
  const times = frames.map((frame) => h("th", { scope: "col" }, formatCount(frame.at_ms)));
  const locks = renderLockRows(frames, strategy);
  // An event has only the lease of its own lock, so several locks would leave gaps.
  const hasOneLease = strategy.properties?.distributed && locks.length === 1;
  const rows = [
    renderRow("Time, ms", times, { class: "times" }),
    ...recording.buyers.map(({ name, instance }) =>
      renderRow([renderBadge(name), h("small", {}, `instance ${instance}`)], renderBuyerCells(name, frames), {
        "data-buyer": name,
      }),
    ),
    ...locks.map(([label, cells], lock) =>
      renderRow(label, cells, { class: lock === 0 ? "store lock" : "lock" }),
    ),
    ...(hasOneLease ? [renderRow("Lease (TTL)", renderLeaseCells(frames, strategy, getLeaseMs))] : []),
    renderRow("Stock", renderStockCells(frames, "remaining")),
    renderRow("Sold", renderStockCells(frames, "sold")),
  ];
  const element = h("table", { class: "timeline" }, h("tbody", {}, rows));

  /** Shows the history up to a frame, and scrolls that frame into view. @param {number} position */
  function showFrame(position) {
    for (const { cells } of rows) {
      for (const [index, cell] of [...cells].slice(1).entries()) {
        cell.dataset.when = ["past", "now", "future"][Math.sign(index - position) + 1];
      }
    }
    const box = element.parentElement;
    const now = times[position];
    box?.scrollTo({ left: now ? now.offsetLeft + now.offsetWidth + LOOK_AHEAD_PX - box.clientWidth : 0 });
  }
  return { element, frames, showFrame };
}
