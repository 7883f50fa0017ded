// The game's board: a card for each buyer, and the store between them.

import { setChildren, h, setAttributes } from "../ui/dom.js";
import { renderBadge } from "../ui/steps.js";

const PHASE_NAMES = { acquire: "lock", read: "read", work: "work", write: "write", release: "unlock" };

/** @typedef {import("./game-session.js").GameSession} GameSession */

/**
 * A button that says what its move will do. It is changed in place, because a browser drops a click
 * on an element that is replaced meanwhile. It stays focusable when the move cannot be made.
 * @param {string} key
 * @param {string} [kind]
 */
function createMoveButton(key, kind = "") {
  const element = h("button", { class: `move ${kind}`, "data-key": key });
  /** @param {GameSession} game @param {MoveButton} offer */
  const draw = (game, { label, effect, move }) => {
    const enabledMove = game.isBusy || game.state?.ending?.is_won ? null : move;
    element.onclick = () => enabledMove && game.enqueueMove(enabledMove);
    setChildren(
      setAttributes(element, { "aria-disabled": String(!enabledMove) }),
      h("strong", {}, label),
      h("span", {}, effect),
    );
  };
  return { element, draw };
}

/** Which steps a buyer has taken, and which is next. @param {Strategy} strategy @param {BuyerState} buyer */
function renderProgress({ steps }, { status, outcome, next_step }) {
  const hasFailed = status === "dead" || (status === "done" && outcome !== "sold");
  const reached = hasFailed ? 0 : (next_step ?? steps.length);
  return steps.map(([phase], index) =>
    h(
      "li",
      { "data-done": index < reached, "aria-current": next_step === index && "step" },
      PHASE_NAMES[phase],
    ),
  );
}

/** @param {Strategy} strategy @param {string} name @param {number} index */
function createBuyerCard(strategy, name, index) {
  const instance = index + 1;
  const step = createMoveButton(`step-${name}`, "main");
  const pause = createMoveButton(`pause-${instance}`);
  const kill = createMoveButton(`kill-${instance}`);
  const header = h("header");
  const steps = h("ol", { class: "progress" });
  const element = h(
    "section",
    { class: "card buyer", "data-buyer": name, "aria-label": `Buyer ${name}` },
    [header, steps, step.element],
    h("div", { class: "pair" }, pause.element, kill.element),
  );

  /** @param {GameState} state @param {GameSession} game */
  function draw(state, game) {
    const process = state.instances[index];
    const lastRead = state.last_reads[index];
    /** @param {Move["move"]} move @param {string} label @param {string} effect */
    const buildSignalButton = (move, label, effect) => ({
      label,
      effect,
      move: process === "dead" ? null : { move, instance },
    });
    setAttributes(element, { "data-process": process });
    setChildren(
      header,
      renderBadge(name),
      h(
        "div",
        {},
        h("h2", {}, `Buyer ${name}`),
        h("p", { class: "muted" }, `instance ${instance}, ${process}`),
      ),
      lastRead !== null && h("p", { class: "last-read" }, `read: ${lastRead} left`),
    );
    setChildren(steps, renderProgress(strategy, state.buyers[index]));
    step.draw(game, state.step_offers[index]);
    pause.draw(
      game,
      process === "paused"
        ? buildSignalButton("resume", "Resume", "Let its process continue.")
        : buildSignalButton("pause", "Pause", "Like a long GC pause."),
    );
    kill.draw(game, buildSignalButton("kill", "Kill", "Crash its process."));
  }
  return { element, draw };
}

/** A gauge that empties by itself between updates. @param {GameState} state @param {number} leaseMs */
function renderLeaseGauge(state, leaseMs) {
  if (!state.holder) return "";
  if (state.lease_note || state.lease_left_ms === null) return state.lease_note;
  const endsAtMs = performance.now() + state.lease_left_ms;
  const gauge = h("span", { class: "gauge", role: "timer", "data-buyer": state.holder });
  const tick = () => {
    const leftMs = Math.max(0, endsAtMs - performance.now());
    gauge.textContent = `TTL: ${Math.ceil(leftMs / 1000)} s left`;
    gauge.style.setProperty("--left", String(leftMs / leaseMs));
    if (leftMs > 0) setTimeout(() => gauge.isConnected && tick(), 100);
  };
  tick();
  return gauge;
}

/** @param {Strategy} strategy @param {number} leaseMs */
function createStoreCard(strategy, leaseMs) {
  const terms = h("dl");
  const lease = h("p", { class: "lease" });
  const wait = createMoveButton("outlast");
  /** @param {string} name @param {Child} value @param {string} [tone] */
  const renderTerm = (name, value, tone) =>
    h("div", {}, h("dt", { class: "eyebrow" }, name), h("dd", { class: tone }, value));

  /** @param {GameState} state @param {GameSession} game */
  function draw(state, game) {
    const holders = state.events.at(-1)?.holders.filter((name) => name !== null) ?? [];
    const lock = holders.length
      ? holders.map(renderBadge)
      : h("small", {}, strategy.properties ? "free" : "none");
    const sold = renderTerm("Sold", state.sold, state.ending?.is_won ? "damage" : "");
    setChildren(terms, renderTerm("Stock", state.remaining), sold, renderTerm("Lock", lock));
    setChildren(lease, renderLeaseGauge(state, leaseMs));
    wait.draw(game, state.lease_offer);
  }
  return {
    element: h(
      "section",
      { class: "card store-card", "aria-label": "The store" },
      terms,
      lease,
      wait.element,
    ),
    draw,
  };
}

/** Buyer A is on instance 1, and B on instance 2. @param {Strategy} strategy @param {number} leaseMs */
export function createBoard(strategy, leaseMs) {
  const cards = [
    createBuyerCard(strategy, "A", 0),
    createStoreCard(strategy, leaseMs),
    createBuyerCard(strategy, "B", 1),
  ];
  return {
    elements: cards.map((card) => card.element),
    /** @param {GameState} state @param {GameSession} game */
    draw: (state, game) => cards.forEach((card) => card.draw(state, game)),
  };
}
