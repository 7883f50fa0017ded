// One game on the server: its latest state, and the moves that were made and are still to make.

import { streamUpdates, sendPost } from "../api.js";

/** Names this tab, whose new game replaces its old one. */
const TAB_ID = crypto.getRandomValues(new Uint32Array(4)).join("-");
const MAX_QUEUED_CLICKS = 8;
/** A game needs far fewer to end, unless each order fails. */
const MAX_CLOSING_MOVES = 50;

export class GameSession {
  /** @type {GameState | null} */
  state = null;
  /** Those made so far. @type {Move[]} */
  moves = [];
  /** The one being made. @type {Move | null} */
  pending = null;
  /** Why the last move could not be made. @type {unknown} */
  moveError = null;
  /** Why the server ended the game. @type {unknown} */
  failure = null;
  /** How many moves of `script` are still to finish. */
  scriptLeft;
  /** How many of the server's closing moves may still be made once the queue is empty. */
  closingMovesLeft;
  /** Resolves the wait for the next state. */
  #notifyState = () => {};
  /** @type {Move[]} */
  #queue;
  #abortController = new AbortController();
  #onChange;

  /**
   * @param {Subject} subject
   * @param {number} leaseMs
   * @param {Move[]} script The moves to make first. If there are any, the game is then played to its end.
   * @param {() => void} onChange
   */
  constructor(subject, leaseMs, script, onChange) {
    this.script = script;
    this.scriptLeft = script.length;
    this.closingMovesLeft = script.length > 0 ? MAX_CLOSING_MOVES : 0;
    this.#queue = [...script];
    const { signal } = this.#abortController;
    this.#onChange = () => signal.aborted || onChange();
    const applyState = (/** @type {GameState} */ state) => this.#applyState(state);
    streamUpdates("games", { ...subject, lease_ms: leaseMs, tab: TAB_ID }, signal, applyState)
      .then(() => Promise.reject(new Error("nobody made a move for a long time")))
      .catch((error) => {
        this.failure = error;
        this.#onChange();
        this.end();
      });
  }

  end() {
    this.#abortController.abort();
    this.#notifyState();
  }

  /** Whether the player must wait for seconds. A click during a short move is queued instead. */
  get isBusy() {
    const moves = [this.pending, ...this.#queue];
    return this.closingMovesLeft > 0 || moves.some((next) => next?.move === "outlast-lease");
  }

  /** @param {Move} move */
  enqueueMove(move) {
    if (this.isBusy || this.#queue.length >= MAX_QUEUED_CLICKS) return;
    this.#queue.push(move);
    this.moveError = null;
    if (this.pending) this.#onChange();
    else this.#drainQueue();
  }

  playToEnd() {
    if (this.isBusy) return;
    this.closingMovesLeft = MAX_CLOSING_MOVES;
    this.moveError = null;
    if (!this.pending) this.#drainQueue();
  }

  /** @param {GameState} state */
  #applyState(state) {
    const before = this.state;
    this.state = state;
    this.#notifyState();
    // A lease that expired by itself is a move too. A replay must wait for it.
    const hasExpired = state.events.slice(before?.events.length).some(({ cause }) => cause === "expired");
    if (hasExpired && this.moves.at(-1)?.move !== "outlast-lease") this.moves.push({ move: "outlast-lease" });
    if (!before) this.#drainQueue();
    else if (state.events.length !== before.events.length) this.#onChange();
  }

  #takeNextMove() {
    if (this.#queue.length > 0) return this.#queue.shift() ?? null;
    const move = (this.closingMovesLeft > 0 && this.state?.closing?.move) || null;
    this.closingMovesLeft = move ? this.closingMovesLeft - 1 : 0;
    return move;
  }

  /** The response only accepts the move. Its result comes with a later state. @param {Move} move */
  async #makeMove(move) {
    const { signal } = this.#abortController;
    const moveCount = this.state?.move_count;
    await sendPost(`games/${this.state?.game}`, move, signal);
    while (!signal.aborted && this.state?.move_count === moveCount)
      await new Promise((resolve) => (this.#notifyState = () => resolve(null)));
    if (this.state?.move_error) throw new Error(this.state.move_error);
  }

  async #drainQueue() {
    const { signal } = this.#abortController;
    while (!signal.aborted && (this.pending = this.#takeNextMove())) {
      const position = this.moves.push(this.pending) - 1;
      this.#onChange();
      try {
        await this.#makeMove(this.pending);
      } catch (error) {
        this.moves.splice(position, 1);
        this.moveError = error;
        // The same closing move would fail again.
        if (this.scriptLeft === 0) this.closingMovesLeft = 0;
      }
      this.scriptLeft = Math.max(0, this.scriptLeft - 1);
    }
    this.#onChange();
  }
}
