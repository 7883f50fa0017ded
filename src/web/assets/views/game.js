// Be the scheduler: move two real buyers a step at a time, and try to sell the last unit twice.

import { ignoreRepeatedClicks } from "../ui/clicks.js";
import {
  renderField,
  setChildren,
  h,
  renderHeading,
  renderSelect,
  renderScroller,
  setAttributes,
} from "../ui/dom.js";
import { formatDuration } from "../ui/format.js";
import { renderError, renderWaiting, showError } from "../ui/notice.js";
import { formatSubject, findStrategy } from "../ui/subject.js";
import { createTimeline } from "../ui/timeline.js";
import { renderLabel } from "../ui/verdict.js";
import { createBoard } from "./board.js";
import { GameSession } from "./game-session.js";

const LEASES_MS = [3000, 10_000, 30_000];
const REPLAY_SUBJECT = { strategy: "fenced" };

/** What the player is waiting for, if anything. @param {GameSession} game @param {Subject} subject */
function describeActivity({ script, scriptLeft, closingMovesLeft, pending }, subject) {
  const replay = `Replaying your moves on ${formatSubject(subject)}: move ${script.length - scriptLeft + 1} of ${script.length}.`;
  const lease = "Waiting for the lease, in real time.";
  return [
    scriptLeft > 0 ? replay : closingMovesLeft > 0 && "Playing the game to its end.",
    pending?.move === "outlast-lease" && lease,
  ]
    .filter(Boolean)
    .join(" ");
}

/** @param {Catalog} catalog @returns {View} */
export function createGameView(catalog) {
  const subjects = catalog.games.map((each) => each.subject);
  /** @type {Subject} */
  let subject = { strategy: "ttl-owner" };
  let leaseMs = LEASES_MS[1];
  /** @type {GameSession | null} */
  let game = null;
  const controls = h("div", { class: "toolbar" });
  const table = h("div", { class: "board", tabindex: -1 });
  const errors = h("div");
  const banner = h("div", { role: "status" });
  const history = h("div", { class: "history" });
  const hintPanel = h("div");
  /** What the banner says, so that it is drawn again only when that changes. */
  let announced = "";
  /** So that an error is scrolled into view only once. @type {unknown} */
  let shownError = null;

  /** Ends the game before, and starts one that first makes the moves of `script`. @param {Move[]} [script] */
  function startGame(script = []) {
    game?.end();
    const cards = createBoard(findStrategy(catalog, subject), leaseMs);
    const session = (game = new GameSession(subject, leaseMs, script, () =>
      keepFocus(() => draw(session, cards)),
    ));
    drawControls();
    for (const part of [history, errors]) setChildren(part);
    keepFocus(() => {
      announce("", null);
      setChildren(
        setAttributes(table, { "aria-busy": "true" }),
        renderWaiting(`Starting two real instances of ${formatSubject(subject)}…`),
      );
    });
  }

  /** If `update` removes the focused button, the board holds the focus until there is a new one. @param {() => void} update */
  function keepFocus(update) {
    const hadFocus = [table, banner].some((part) => part.contains(document.activeElement));
    update();
    if (!hadFocus || ![document.body, table].some((part) => part === document.activeElement)) return;
    const button = banner.querySelector(".ending button") ?? table.querySelector("button");
    (button instanceof HTMLElement && !game?.isBusy ? button : table).focus({ preventScroll: true });
  }

  /** @param {GameSession} session @param {ReturnType<typeof createBoard>} cards */
  function draw(session, cards) {
    const { state, pending } = session;
    setAttributes(table, { "aria-busy": String(pending !== null && !session.failure) });
    if (session.failure || !state) {
      const title = state ? "The game has ended" : "The game did not start";
      // A replay that did not finish keeps its moves.
      const retry = () => startGame(session.scriptLeft > 0 ? session.script : []);
      setChildren(table, renderError(title, session.failure, retry));
      if (describeActivity(session, subject)) announce("", null);
      return;
    }
    cards.draw(state, session);
    if (!table.contains(cards.elements[0])) setChildren(table, cards.elements);
    if (!session.moveError) setChildren(errors);
    else if (session.moveError !== shownError) showError(errors, "A move was not made", session.moveError);
    shownError = session.moveError;

    const activityText = describeActivity(session, subject);
    if (activityText) announce(activityText, renderWaiting(activityText));
    else if (state.ending) announce(JSON.stringify(state.ending), renderEnding(session, state.ending));
    else if (state.closing && state.events.length > 0)
      announce(state.closing.text, renderClosing(session, state.closing.text));
    else announce("", null);

    const lanes = createTimeline(state, findStrategy(catalog, subject), () => leaseMs);
    const empty = h("p", { class: "notice" }, "Your moves will appear here. Start with either buyer.");
    setChildren(
      history,
      lanes.frames.length ? h("div", { class: "card" }, renderScroller("Timeline", lanes.element)) : empty,
    );
    lanes.showFrame(lanes.frames.length - 1);
  }

  /** @param {string} words @param {HTMLElement | null} element */
  function announce(words, element) {
    if (words === announced) return;
    announced = words;
    setChildren(banner, element);
    if (element?.matches(".ending")) element.scrollIntoView({ block: "nearest" });
  }

  /** @param {GameSession} session @param {string} text */
  function renderClosing(session, text) {
    const button = h(
      "button",
      { "data-key": "close", onclick: () => session.playToEnd() },
      "Play to the end",
    );
    return h("div", { class: "notice closing" }, h("p", {}, text), button);
  }

  /** @param {GameSession} session @param {Ending} ending */
  function renderEnding({ moves }, { is_won, label, text }) {
    const replay = () => {
      subject = REPLAY_SUBJECT;
      startGame([...moves]);
    };
    const [title, action, onclick] = is_won
      ? [h("h2", {}, `★ ${label.words}`), `Try the same moves on ${REPLAY_SUBJECT.strategy}`, replay]
      : [renderLabel(label), "Play again", () => startGame()];
    return h(
      "div",
      { class: `ending ${is_won ? "won" : label.tone}` },
      h("div", {}, title, h("p", {}, text)),
      ignoreRepeatedClicks(h("button", { class: "primary", onclick }, action)),
    );
  }

  function drawControls() {
    const strategies = renderSelect(subjects, formatSubject, subject, (next) => {
      subject = next;
      startGame();
    });
    const leases = renderSelect(LEASES_MS, formatDuration, leaseMs, (next) => {
      leaseMs = next;
      startGame();
    });
    setChildren(
      controls,
      renderField("Strategy", setAttributes(strategies, { "data-key": "strategy" })),
      renderField("Lease (TTL)", setAttributes(leases, { "data-key": "lease" })),
      h("button", { "data-key": "again", onclick: () => startGame() }, "New game"),
      h("p", { class: "muted" }, findStrategy(catalog, subject).summary),
    );
    const hint = catalog.games.find((each) => formatSubject(each.subject) === formatSubject(subject))?.hint;
    setChildren(hintPanel, h("details", {}, h("summary", {}, "Show a hint"), h("p", {}, hint)));
  }

  const top = renderHeading(
    "Sell the last unit twice",
    "There is one unit, and two buyers on two real processes. A buyer moves only when you click. The lease (the lock's TTL) counts down in real time.",
  );
  return {
    element: h("div", { class: "stack" }, top, controls, table, errors, banner, hintPanel, history),
    show: () => game ?? startGame(),
  };
}
