// Be the scheduler: its moves, its replay and its endings.

import assert from "node:assert/strict";
import { after, test } from "node:test";
import { PHONE, openTab } from "./browser.js";
import { startServer, waitUntil } from "./support.js";

/** @import { Tab } from "./tab.js" */

const demo = await startServer(["demo", "--port=0"]);
after(demo.stop);

const GAME = `${demo.url}/#scheduler`;
const IDLE = ".board[aria-busy=false] .buyer";
const SOLD = ".store-card dl > :nth-child(2) dd";

/** @param {Tab} tab @param {string} strategy */
async function startGame(tab, strategy, lease = "30 s") {
  await tab.selectOption("Lease", lease);
  await tab.selectOption("Strategy", strategy);
  await tab.waitForText(IDLE);
}

/** Makes moves, each named by its button's key. `finish-A` steps A to its answer. @param {Tab} tab @param {string} keys */
async function makeMoves(tab, keys) {
  for (const key of keys.split(" ")) {
    const button = `[data-key=${key.replace("finish", "step")}]`;
    const hasNextStep = async () =>
      key.startsWith("finish") && (await tab.countVisible(`${button}[aria-disabled=false]`)) > 0;
    await waitUntil(`${key} is done`, async () => {
      await tab.click(button);
      await tab.waitForText(IDLE);
      return !(await hasNextStep());
    });
  }
}

test("with three games open, moves that sell twice under watchdog are replayed under fenced", async (context) => {
  for (const other of [await openTab(context, GAME), await openTab(context, GAME)])
    await other.waitForText(IDLE);
  const tab = await openTab(context, GAME);
  await startGame(tab, "watchdog", "10 s");
  await tab.clickButton("New game");
  await tab.waitForText(IDLE);
  await tab.page.reload();
  await startGame(tab, "watchdog", "10 s");
  const fourth = await openTab(context, GAME);
  await fourth.waitForText("[role=alert]", /3 games are open in other tabs/);

  // A is paused just before its write until its lease is gone. B buys, and then A writes.
  await makeMoves(tab, "step-A step-A step-A pause-1 outlast step-B step-B step-B step-B pause-1 step-A");
  await tab.waitForText(".ending.won", /You sold it twice!/);
  assert.deepEqual(await tab.getTexts(SOLD), ["2"]);

  await tab.clickButton("Try the same moves on fenced");
  await tab.waitForText(".waiting", /Replaying your moves on fenced: move 5 of 11. Waiting for the lease/);
  assert.equal(await tab.countVisible(".ending, .move[aria-disabled=false]"), 0);
  await tab.waitForText(
    ".ending.good",
    /did not break fenced[^]*refused A's write: its fencing token was \d+/,
  );
  assert.deepEqual(await tab.getTexts(SOLD), ["1"]);
});

test("a replay ends although the moves leave a buyer paused", async (context) => {
  const tab = await openTab(context, GAME);
  await startGame(tab, "naive");
  await makeMoves(tab, "step-A step-B step-A step-B step-A pause-1 step-B");
  await tab.clickButton("Try the same moves on fenced");
  await tab.waitForText(".ending.doubt", /Not tested: the fencing token/);
  assert.deepEqual(await tab.getTexts(SOLD), ["1"]);
});

test("a killed postgres-row holder loses its lock by a closed connection", async (context) => {
  const tab = await openTab(context, GAME);
  await startGame(tab, "postgres-row");
  await makeMoves(tab, "step-A kill-1");
  await tab.clickButton("Play to the end");
  await tab.waitForText(".ending.good", /its connection closed/);
  assert.doesNotMatch(await tab.waitForText(".timeline", /connection closes/), /expire/);
});

test("quick clicks are all played, and the keyboard keeps its focus", async (context) => {
  const tab = await openTab(context, GAME, PHONE);
  await startGame(tab, "setnx");
  await tab.page.focus("[data-key=step-A]");
  await tab.pressKeys("Enter", "Enter", "Enter", "Enter");
  await tab.waitForText(SOLD, /1/);
  await tab.waitForText(".board[aria-busy=false] :focus", /^Unlock/);
});

test("a killed setnx holder is a deadlock at once", async (context) => {
  const tab = await openTab(context, GAME, PHONE);
  await startGame(tab, "setnx");
  await makeMoves(tab, "step-A kill-1");
  assert.equal(await tab.countVisible(".ending.bad"), 1);
  await tab.waitForText(".ending.bad", /deadlock/i);
  await makeMoves(tab, "kill-2");
  assert.deepEqual([await tab.countVisible(".ending.bad"), await tab.countVisible(".good")], [1, 0]);
  await tab.enlargeText();
  await tab.assertFitsWidth();
});

test("a game in which one buyer frees the other's lock ends badly, and only at its end", async (context) => {
  const tab = await openTab(context, GAME);
  await startGame(tab, "ttl", "10 s");
  await makeMoves(tab, "step-A outlast step-B finish-A");
  assert.equal(await tab.countVisible(".ending"), 0);
  await makeMoves(tab, "finish-B");
  await tab.waitForText(".ending.bad", /Frees another[^]*A's unlock deleted/);
});

test("a game that tested nothing is not green", async (context) => {
  const tab = await openTab(context, GAME);
  for (const [strategy, moves] of [
    ["naive", "finish-A finish-B"],
    ["setnx", "kill-1 kill-2"],
    ["ttl-owner", "step-A step-B kill-2 kill-1"],
  ]) {
    await startGame(tab, strategy);
    await makeMoves(tab, moves);
    await tab.waitForText(".ending.doubt");
    assert.equal(await tab.countVisible(".good"), 0, strategy);
  }
});

test("a wait for the lease is shown, and the ending agrees with the timeline", async (context) => {
  const tab = await openTab(context, GAME);
  await startGame(tab, "watchdog", "3 s");
  await makeMoves(tab, "step-A");
  await tab.click("[data-key=outlast]");
  await tab.waitForText(".waiting", /Waiting for the lease/);
  await tab.waitForText(IDLE);
  await makeMoves(tab, "kill-1 outlast");
  await tab.waitForText(".timeline", /A's lock expires/);
  assert.equal(await tab.countVisible(".ending"), 0);
  await makeMoves(tab, "finish-B");
  assert.doesNotMatch(await tab.waitForText(".ending"), /never|did not expire/);
});

test("two buyers in their own mutexes are both shown as holders", async (context) => {
  const tab = await openTab(context, GAME);
  await startGame(tab, "local-mutex");
  await makeMoves(tab, "step-A step-B");
  assert.deepEqual(await tab.getTexts(".store-card .badge"), ["A", "B"]);
});

test("a strategy with one command cannot be made to sell twice", async (context) => {
  const tab = await openTab(context, GAME);
  await startGame(tab, "batched");
  await makeMoves(tab, "step-A step-B finish-A finish-B");
  await tab.waitForText(".ending.good", /did not break batched/);
  assert.deepEqual(await tab.getTexts(SOLD), ["1"]);
});
