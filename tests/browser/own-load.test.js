// Orders from another tool, as the page shows them.

import assert from "node:assert/strict";
import { after, test } from "node:test";
import { PHONE, openTab } from "./browser.js";
import { startServer, waitUntil } from "./support.js";

let demo = await startServer(["demo", "--port=0"]);
after(() => demo.stop());

/** @param {string} strategy */
const getLaneSelector = (strategy) => `.own-load [aria-label=${strategy}]`;

/** @param {string} strategy @param {string} sku @param {number} stock */
async function restock(strategy, sku, stock) {
  const url = `${demo.url}/stock/${encodeURIComponent(sku)}?strategy=${strategy}`;
  assert((await fetch(url, { method: "PUT", body: JSON.stringify({ stock }) })).ok);
}

/** @param {string} strategy @param {Record<string, string>} [query] */
async function sendOrder(strategy, query) {
  assert((await fetch(`${demo.url}/deduct_stock/${strategy}?${new URLSearchParams(query)}`)).ok);
}

/** Orders until the strategy's lane is live. Returns how many it took. @param {import("./tab.js").Tab} tab @param {string} strategy @param {Record<string, string>} [query] */
async function loadUntilLive(tab, strategy, query) {
  let orders = 0;
  await waitUntil(`${strategy} is live`, async () => {
    await sendOrder(strategy, query);
    orders += 1;
    return tab.countVisible(`${getLaneSelector(strategy)}[data-live]`);
  });
  return orders;
}

test("orders show up as they arrive, are never called good, and do not scroll the page", async (context) => {
  const tab = await openTab(context, demo.url, PHONE);
  await restock("naive", "product_001", 1_000_000);
  const orders = await loadUntilLive(tab, "naive");
  await tab.waitForText(
    getLaneSelector("naive"),
    RegExp(`No damage so far[^]*\\s${orders} sold of 1,000,000`),
  );
  assert.equal(await tab.countVisible(".own-load .good"), 0);
  assert.equal(await tab.page.evaluate(() => scrollY), 0);
});

test("six-figure counts are whole on a phone with large text", async (context) => {
  const tab = await openTab(context, demo.url, PHONE);
  await restock("atomic", "product_001", 999_999);
  await sendOrder("atomic", { quantity: "123456" });
  await tab.enlargeText();
  await tab.waitForText(getLaneSelector("atomic"), /123,456 sold of 999,999\s+876,543 left/);
  const hidden = await tab.page.$$eval(
    `${getLaneSelector("atomic")} :is(.sold, .shelf > :last-child)`,
    (figures) => {
      const bars = [...document.querySelectorAll(".own-load .track i")].map((bar) =>
        bar.getBoundingClientRect(),
      );
      const overlap = (/** @type {DOMRect} */ one, /** @type {DOMRect} */ other) =>
        one.left < other.right && other.left < one.right && one.top < other.bottom && other.top < one.bottom;
      return figures.map(
        (it) =>
          it.scrollWidth > it.clientWidth || bars.some((bar) => overlap(bar, it.getBoundingClientRect())),
      );
    },
  );
  assert.deepEqual(hidden, [false, false]);
  await tab.assertFitsWidth();
});

test("load on another item gives this one no rate, and that item can be watched", async (context) => {
  const sku = "Joe's <b>tea</b> & 茶";
  const tab = await openTab(context, demo.url);
  await restock("ttl", sku, 1_000_000);
  await restock("setnx", "product_001", 1000);
  await sendOrder("ttl");
  await tab.waitForText(getLaneSelector("ttl"), /\s1 sold of 100\s/);
  // Each time that setnx's lane catches up, the page has read the counts again.
  for (const sold of [1, 2, 3]) {
    await sendOrder("ttl", { sku });
    await sendOrder("setnx");
    await tab.waitForText(getLaneSelector("setnx"), RegExp(`\\s${sold} sold of`));
    assert.deepEqual(await tab.getTexts(`${getLaneSelector("ttl")}:not([data-live]) .rate`), ["–"]);
  }
  await tab.type("Item (SKU)", sku);
  await tab.waitForText(getLaneSelector("ttl"), /\s3 sold of 1,000,000/);
  assert.equal(await tab.countVisible(getLaneSelector("setnx")), 0);
  await tab.waitForText(".own-load pre", /sku=Joe%27s%20%3Cb%3E/);
});

test("the shop's orders get a lane, and a hold is not a violation", async (context) => {
  const tab = await openTab(context, demo.url);
  for (const body of [{ quantity: 2 }, { quantity: 3, hold_seconds: 600 }]) {
    const options = { method: "POST", body: JSON.stringify({ sku: "product_001", ...body }) };
    assert((await fetch(`${demo.url}/deduct_stock`, options)).ok);
  }
  await tab.waitForText(getLaneSelector("shop"), /No damage so far\s+2 sold of 100\s+3 reserved, 95 left/);
});

test("one button resets every strategy, also for a SKU that a path cannot hold", async (context) => {
  const tab = await openTab(context, demo.url);
  await tab.type("Item (SKU)", "..");
  await tab.click("button", "Reset every strategy");
  await waitUntil("the reset", async () => (await fetch(`${demo.url}/deduct_stock/segmented?sku=..`)).ok);
  await tab.waitForText(getLaneSelector("segmented"), /\s1 sold of 1,000\s/);
  assert.equal(await tab.countVisible(".own-load [role=alert]"), 0);
});

test("counts that cannot be read are not shown", async (context) => {
  const tab = await openTab(context, demo.url);
  await restock("watchdog", "product_001", 1_000_000);
  await loadUntilLive(tab, "watchdog");
  const servers = demo.listChildren().filter(({ command }) => /^\S*(redis|valkey)-server/.test(command));
  try {
    for (const { id } of servers) process.kill(id, "SIGSTOP");
    await tab.waitForText(".own-load [role=alert]", /The counts cannot be read/);
    await tab.waitUntilHidden(getLaneSelector("watchdog"));
  } finally {
    for (const { id } of servers) process.kill(id, "SIGCONT");
  }
  await tab.waitForText(getLaneSelector("watchdog"), /sold of 1,000,000/);
  await tab.waitUntilHidden(".own-load [role=alert]");
});

test("a restart of the demo leaves no old counts", async (context) => {
  const tab = await openTab(context, demo.url);
  await restock("fenced", "product_001", 1_000_000);
  await loadUntilLive(tab, "fenced");
  await demo.stop();
  await tab.waitForText(".own-load [role=alert]", /does not answer/);
  assert.equal(await tab.countVisible(".own-load .lane"), 0);

  demo = await startServer(["demo", `--port=${new URL(demo.url).port}`]);
  await sendOrder("ttl");
  await tab.waitForText(getLaneSelector("ttl"), /\s1 sold of 100\s/);
  assert.equal(await tab.countVisible(getLaneSelector("fenced")), 0);
});
