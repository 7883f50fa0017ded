// The scoreboard: one item's counts under load that the user sends from a terminal.

import { HttpError, getJson, sendRequest } from "../api.js";
import { renderField, setChildren, h, renderPanel } from "../ui/dom.js";
import { createLane, renderLaneHeading } from "../ui/lane.js";
import { renderError } from "../ui/notice.js";
import { renderLabel } from "../ui/verdict.js";

const DEFAULT_SKU = "product_001";
const RESET_STOCK = 1000;
const SHOP = { name: "shop", summary: "The shop's own route, POST /deduct_stock." };
const POLL_INTERVAL_MS = 300;
/** Counts that take longer than this to read are too old to show. */
const POLL_TIMEOUT_MS = 4000;

/** @typedef {{name: string, summary: string}} Seller */
/** @typedef {{strategy: string, stocked: number, sold: number, remaining: number, held?: number, sales_per_second?: number}} Score */
/** @typedef {{lane: ReturnType<typeof createLane>, sold: number, atMs: number}} Row */

/** A SKU in a URL that a shell command has in single quotes. @param {string} sku */
function encodeSku(sku) {
  return encodeURIComponent(sku.toWellFormed()).replaceAll("'", "%27");
}

/** Empty if the shop has no such item. @param {string} sku @param {AbortSignal} signal @returns {Promise<Score[]>} */
async function readShopScores(sku, signal) {
  // A URL's path cannot hold these two.
  if (sku === "." || sku === "..") return [];
  try {
    return [{ ...(await getJson(`/stock/${encodeSku(sku)}`, signal)), strategy: SHOP.name }];
  } catch (error) {
    if (error instanceof HttpError && error.status === 404) return [];
    throw error;
  }
}

/** @param {string} sku */
function formatCommands(sku) {
  const query = `sku=${encodeSku(sku)}`;
  return [
    `curl -X PUT '${location.origin}/scoreboard.txt?${query}&stock=${RESET_STOCK}'`,
    `oha -z 10s -w -c 50 '${location.origin}/deduct_stock/naive?${query}&work_ms=50'`,
  ].join("\n");
}

/** @param {Seller[]} strategies @param {() => boolean} isPaused */
export function renderExternalLoad(strategies, isPaused) {
  const list = h("div", { class: "lanes" });
  const errors = h("div");
  const resetErrors = h("div");
  const commands = h("pre", { tabindex: 0 });
  const skuField = h("input", {
    type: "text",
    value: DEFAULT_SKU,
    spellcheck: "false",
    autocapitalize: "off",
  });
  const resetButton = h("button", { type: "button" }, "Reset every strategy");
  const heading = renderLaneHeading();
  const summaries = new Map([...strategies, SHOP].map(({ name, summary }) => [name, summary]));
  /** By strategy. @type {Map<string, Row>} */
  let rows = new Map();
  let sku = "";
  let shownError = "";

  /** @param {Score} score @param {AbortSignal} signal @returns {Promise<[string, Row]>} */
  async function updateRow({ strategy, stocked, sold, remaining, held = 0, sales_per_second }, signal) {
    /** @type {Lane} */
    const figures = await getJson(
      `/page/api/lane?stocked=${stocked}&sold=${sold}&remaining=${remaining}&held=${held}`,
      signal,
    );
    const previous = rows.get(strategy);
    const lane = previous?.lane ?? createLane(strategy, summaries.get(strategy) ?? "", stocked);
    const atMs = performance.now();
    const pollRate =
      previous && sold > previous.sold ? (1000 * (sold - previous.sold)) / (atMs - previous.atMs) : null;
    // The scoreboard does not time the shop.
    const rate = strategy === SHOP.name ? pollRate : (sales_per_second ?? null);
    lane.update({ ...figures, rate, isLive: pollRate !== null, status: renderLabel(figures.label) });
    return [strategy, { lane, sold, atMs }];
  }

  /** A row whose counts cannot be read is removed, so that old counts never look new. Returns why, if one was. */
  async function pollScores() {
    const signal = AbortSignal.timeout(POLL_TIMEOUT_MS);
    const [scoreboard, shopScores] = await Promise.all([
      getJson(`/scoreboard?sku=${encodeSku(sku)}`, signal),
      readShopScores(sku, signal),
    ]);
    const scores = [...scoreboard.strategies, ...shopScores].filter((score) => score.sold || score.held);
    rows = new Map(await Promise.all(scores.map((score) => updateRow(score, signal))));
    return findFailure(scoreboard);
  }

  /** @param {{unavailable: {strategy: string, reason: string}[]}} scoreboard */
  function findFailure({ unavailable: [first] }) {
    return first && new Error(`${first.strategy}: ${first.reason}`);
  }

  async function resetStock() {
    const failure = await sendRequest(`/scoreboard?sku=${encodeSku(sku)}&stock=${RESET_STOCK}`, {
      method: "PUT",
    })
      .then(async (response) => findFailure(await response.json()))
      .catch((error) => error);
    setChildren(resetErrors, Boolean(failure) && renderError("The stock cannot be reset", failure));
  }

  /** Changes only what differs, so that a selection and a screen reader are not disturbed. @param {unknown} error */
  function draw(error) {
    const elements = rows.size ? [heading, ...rows.values().map((row) => row.lane.element)] : [];
    const isSame =
      elements.length === list.children.length &&
      elements.every((element, index) => element === list.children[index]);
    if (!isSame) setChildren(list, elements);
    if (String(error) !== shownError)
      setChildren(errors, Boolean(error) && renderError("The counts cannot be read", error));
    shownError = String(error);
  }

  function readSkuField() {
    const typed = skuField.value.trim() || DEFAULT_SKU;
    if (typed === sku) return;
    rows = new Map();
    setChildren(commands, formatCommands((sku = typed)));
  }

  async function runPollLoop() {
    const isIdle = isPaused() || document.hidden || !panel.checkVisibility();
    if (isIdle) rows.clear();
    readSkuField();
    draw(isIdle ? undefined : await pollScores().catch((error) => (rows.clear(), error)));
    setTimeout(runPollLoop, POLL_INTERVAL_MS);
  }

  resetButton.addEventListener("click", () => (readSkuField(), resetStock()));
  const panel = renderPanel(
    "Use your own load tool",
    "Send orders from any tool, to any strategy or to the shop. Each one that has sold this item gets a row here. The rows are hidden during a race.",
    h("div", { class: "toolbar" }, renderField("Item (SKU)", skuField), resetButton),
    commands,
    list,
    errors,
    resetErrors,
  );
  panel.classList.add("own-load");
  setTimeout(runPollLoop);
  return panel;
}
