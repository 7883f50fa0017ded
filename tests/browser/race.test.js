// The race, its results, and the report that it saves.

import assert from "node:assert/strict";
import { after, test } from "node:test";
import { pathToFileURL } from "node:url";
import { PHONE, openTab } from "./browser.js";
import { startServer } from "./support.js";

const demo = await startServer(["demo", "--port=0"]);
after(demo.stop);

/** @param {import("./tab.js").Tab} tab @param {string[]} strategies */
async function startRace(tab, strategies, { stock = 30, buyers = 10, work = 5 } = {}) {
  await tab.waitForText(".chip");
  const checked = await tab.getTexts(".chip:has(:checked)");
  for (const name of new Set([...checked, ...strategies])) {
    if (checked.includes(name) !== strategies.includes(name)) await tab.click(`.chip [value=${name}]`);
  }
  await tab.type("Stock", String(stock));
  await tab.type("Buyers", String(buyers));
  await tab.type("Work, ms", String(work));
  await tab.clickButton("Start the race");
}

test("naive crosses the stock line, its figures are explained, and watchdog stops on the line", async (context) => {
  const tab = await openTab(context, demo.url, PHONE);
  await startRace(tab, ["naive", "watchdog", "batched"]);
  await tab.waitForText(
    ".conclusion",
    /naive failed the audit\s+Stock: 30. Buyers: 10. Work for each order: 5 ms/,
  );

  const naive = await tab.waitForText("[aria-label=naive]", /Oversells/);
  const [sold, over, left, taken, lost] = [
    /(\d+) sold of/,
    /\+(\d+) oversold/,
    /(\d+) left in/,
    /by only (\d+)/,
    /this sale: (\d+)/,
  ].map((pattern) => Number(pattern.exec(naive)?.[1] ?? assert.fail(`${pattern} in ${naive}`)));
  assert.deepEqual([over, taken, lost], [sold - 30, 30 - left, sold - taken]);
  assert.doesNotMatch(
    await tab.waitForText("[aria-label=watchdog]", /Books balance\s+30 sold of 30\s+0 left/),
    /oversold/,
  );
  await tab.waitForText(".audit tr", /^watchdog\s+✓ Books balance\s+30\s+30\s+0\s+0\s/);
  await tab.waitForText(
    ".ranking",
    /With work inside the lock: watchdog passed[^]*With work outside the lock: batched passed/,
  );
  await tab.enlargeText();
  await tab.assertFitsWidth();
});

test("a tab keeps and saves its own results, whatever its form and other tabs do", async (context) => {
  const first = await openTab(context, demo.url);
  const second = await openTab(context, demo.url);
  await startRace(first, ["naive"]);
  await first.waitForText(".conclusion", /naive failed the audit/);
  await startRace(second, ["atomic"]);
  await second.waitForText(".conclusion", /No strategy failed the audit/);

  await startRace(second, ["watchdog"], { stock: 1000, work: 50 });
  await second.waitForText(".lane[data-live]");
  await startRace(first, ["ttl"], { stock: 7, buyers: 3 });
  await first.waitForText("[role=alert]", /The race did not start.*another tab/);
  await first.waitForText(".conclusion", /naive failed the audit\s+Stock: 30. Buyers: 10/);
  await first.waitForText("[aria-label=naive]", /Oversells/);

  const report = await openTab(context, pathToFileURL(await first.downloadFile("Save as a report")).href);
  await report.waitForText(".heading", /naive failed the audit\s+Stock: 30. Buyers: 10/);
});

test("a race's report has its notes and its lock settings", async (context) => {
  const tab = await openTab(context, demo.url);
  await startRace(tab, ["segmented", "atomic"]);
  const notes = await tab.waitForText(
    ".caveats",
    /No fault was injected[^]*hand-over on[^]*outside any lock/,
  );
  assert.doesNotMatch(notes, /Other requests/);
  const report = await openTab(context, pathToFileURL(await tab.downloadFile("Save as a report")).href);
  await report.waitForText(".facts", /Segments\s+16[^]*Lease \(TTL\), ms\s+30000[^]*Wait for a lock\s+5 s/i);
});

test("other load is not counted as a strategy's round trips", async (context) => {
  const tab = await openTab(context, demo.url);
  const hasEnded = startRace(tab, ["watchdog"]).then(() => tab.waitForText(".conclusion"));
  let isRacing = true;
  const sendOtherLoad = async () => {
    while (isRacing) await (await fetch(`${demo.url}/stock/product_001?strategy=naive`)).text();
  };
  await Promise.all([sendOtherLoad(), hasEnded.finally(() => (isRacing = false))]);
  await tab.waitForText(".caveats", /watchdog: Other requests reached the service/);
  assert.deepEqual(await tab.getTexts(".audit tbody td:last-child"), ["–"]);
});

test("overselling stays on the page when the store fails", async (context) => {
  const ownDemo = await startServer(["demo", "--port=0"]);
  context.after(ownDemo.stop);
  const tab = await openTab(context, ownDemo.url);
  await startRace(tab, ["naive"], { stock: 200, buyers: 10, work: 50 });
  await tab.waitForText("[aria-label=naive][data-live]", /oversold/);
  const stores = ownDemo.listChildren().filter(({ command }) => /^\S*(redis|valkey)-server/.test(command));
  for (const { id } of stores) process.kill(id, "SIGKILL");
  await tab.waitForText(".conclusion", /naive failed the audit/);
  await tab.waitForText("[aria-label=naive]", /Oversells[^]*\+\d+ oversold/);
  await tab.waitForText(".caveats", /naive oversold before its trial failed/);
});

test("one buyer passes nobody", async (context) => {
  const tab = await openTab(context, demo.url);
  await startRace(tab, ["naive", "atomic"], { stock: 5, buyers: 1 });
  await tab.waitForText(".conclusion", /One buyer cannot cause a race condition/);
  await tab.waitForText("[aria-label=naive]", /Not tested: one buyer/);
  assert.equal(await tab.countVisible(".good"), 0);
  assert.doesNotMatch(await tab.waitForText("main"), /fastest/);
});

/** Starts a race whose second strategy takes 50 s, and waits for its first. @param {import("./tab.js").Tab} tab */
async function startLongRace(tab) {
  await startRace(tab, ["postgres-update", "optimistic"], { stock: 1000, buyers: 50, work: 50 });
  await tab.waitForText("[aria-label=optimistic][data-live]");
}

/** @param {import("./tab.js").Tab} tab */
async function assertRanksNobody(tab) {
  await tab.waitForText("main", /The run stopped early[^]*not ranked/);
  assert.doesNotMatch(await tab.waitForText("main"), /fastest|No strategy failed/);
}

test("a race that is stopped ranks nobody, and the next one can start at once", async (context) => {
  const tab = await openTab(context, demo.url);
  await startLongRace(tab);
  await tab.clickButton("Stop");
  await assertRanksNobody(tab);
  await tab.waitForText("[aria-label=optimistic]", /Stopped/);
  await tab.clickButton("Start the race");
  await tab.waitForText("[aria-label=postgres-update][data-live]");
});

test("a race that the server cuts short can still be saved", async (context) => {
  const tab = await openTab(context, demo.url);
  await startLongRace(tab);
  await demo.stop();
  await tab.waitForText("[role=alert]", /The race stopped early/);
  await assertRanksNobody(tab);
  const report = await openTab(context, pathToFileURL(await tab.downloadFile("Save as a report")).href);
  await assertRanksNobody(report);
  await report.waitForText(".audit", /postgres-update/);
});
