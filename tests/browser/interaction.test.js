// Double clicks, the keyboard, scrolling and several tabs.

import assert from "node:assert/strict";
import { after, test } from "node:test";
import { PHONE, openTab } from "./browser.js";
import { startServer, waitUntil } from "./support.js";

/** @import { Tab } from "./tab.js" */

const demo = await startServer(["demo", "--port=0"]);
after(demo.stop);

const IDLE_BOARD = ".board[aria-busy=false] .buyer";

/**
 * Clicks `selector`, waits for `effect`, and then sends the second click of a double click to
 * whichever element `selector` matches by then.
 * @param {Tab} tab @param {string} selector @param {() => Promise<unknown>} effect
 */
async function doubleClick(tab, selector, effect) {
  await tab.click(selector);
  await effect();
  await tab.page.$eval(selector, (button) =>
    button.dispatchEvent(new MouseEvent("click", { detail: 2, bubbles: true, cancelable: true })),
  );
}

test("a double click on Start or Stop acts once", async (context) => {
  const tab = await openTab(context, demo.url);
  const button = ".race-form button:not([hidden])";
  await tab.type("Stock", "1000");
  await tab.type("Work, ms", "50");
  await doubleClick(tab, button, () => tab.waitForText(".lane[data-live]"));
  assert.deepEqual(await tab.getTexts(button), ["Stop"]);
  await doubleClick(tab, button, () => tab.waitForText(button, /Start/));
  assert.deepEqual(await tab.getTexts(button), ["Start the race"]);

  await tab.clickButton("Matrix");
  const matrixButton = ".toolbar.centred button";
  await doubleClick(tab, matrixButton, () => tab.waitForText(matrixButton, /Stop/));
  assert.deepEqual(await tab.getTexts(matrixButton), ["Stop"]);
});

test("a race's error is scrolled into view", async (context) => {
  const tab = await openTab(context, demo.url, PHONE);
  await tab.waitForText(".chip");
  for (const name of await tab.getTexts(".chip:has(:checked)")) await tab.click(`.chip [value=${name}]`);
  await tab.enlargeText();
  await tab.clickButton("Start the race");
  await tab.waitForText("[role=alert]", /choose at least one/);
  const alert = (await tab.page.$("[role=alert]")) ?? assert.fail("there is no alert");
  await waitUntil("the error is in the viewport", () => alert.isIntersectingViewport({ threshold: 0.5 }));
});

test("an open matrix shows a cell that another tab plays, and says what was not tested", async (context) => {
  const tab = await openTab(context, `${demo.url}/#matrix`);
  const cell = '.matrix a[aria-label^="ttl-owner, wrong-release:"]';
  await tab.waitForText(".tally-line", /cells played/);
  await tab.waitForText(`${cell} [data-verdict=unplayed]`);
  await tab.waitForText(".legend li", /Not tested/);
  const other = await openTab(context, `${demo.url}/#lessons/wrong-release/ttl-owner`);
  await other.waitForText(".caption");
  await tab.waitForText(`${cell} .good`);
});

test("arrow keys step a lesson after a click on its timeline", async (context) => {
  const tab = await openTab(context, `${demo.url}/#lessons/race/naive`);
  const readPosition = () => tab.page.$eval("input[type=range]", (slider) => slider.valueAsNumber);
  await tab.click(".timeline th");
  await tab.waitForText(".scroller:focus .timeline");
  await tab.pressKeys("ArrowRight", "ArrowRight", "ArrowLeft");
  assert.equal(await readPosition(), 1);
});

test("the keyboard plays a game to its end, and keeps its focus after Play again", async (context) => {
  const tab = await openTab(context, `${demo.url}/#scheduler`);
  await tab.click("[data-key=pause-2]");
  await tab.waitForText(".closing", /not over: instance 2 is paused/);
  await tab.page.focus(".closing button");
  await tab.pressKeys("Enter");
  await tab.waitForText(".ending :focus", /Play again/);
  await tab.pressKeys("Enter");
  await tab.waitForText("[data-key=step-A]:focus", /Take the lock/);
});

test("a fourth tab loads while three games wait for their leases", async (context) => {
  const games = [];
  for (let count = 0; count < 3; count++) {
    const tab = await openTab(context, `${demo.url}/#scheduler`);
    await tab.selectOption("Lease", "30 s");
    await tab.selectOption("Strategy", "watchdog");
    await tab.waitForText(IDLE_BOARD);
    await tab.click("[data-key=step-A]");
    await tab.waitForText("[data-key=outlast][aria-disabled=false]");
    games.push(tab);
  }
  for (const tab of games) await tab.click("[data-key=outlast]");
  const fourth = await openTab(context, demo.url);
  await fourth.waitForText(".chip");
  for (const tab of games) assert.equal(await tab.countVisible(".board[aria-busy=true]"), 1);
});
