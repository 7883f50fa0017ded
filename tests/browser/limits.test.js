// What the page may start, who may start it, and that it all ends.

import assert from "node:assert/strict";
import { symlinkSync } from "node:fs";
import { after, test } from "node:test";
import { openTab } from "./browser.js";
import { findProgram, listProcesses, createTempDirectory, startServer, waitUntil } from "./support.js";

const demo = await startServer(["demo", "--port=0"]);
after(demo.stop);

const RACE = { strategies: ["watchdog"], stock: 1000, buyers: 2, work_ms: 50 };
const GAME = { strategy: "ttl", lease_ms: 30_000, tab: "one" };

/** Asks as the page does, unless `headers` differ. @param {string} route @param {object} body @param {Record<string, string>} [headers] */
function postToApi(route, body, headers = { Origin: demo.url }) {
  const options = { method: "POST", headers: { "Content-Type": "application/json", ...headers } };
  return fetch(`${demo.url}/page/api/${route}`, { ...options, body: JSON.stringify(body) });
}

test("only the page's own origin starts anything", async () => {
  /** @type {Record<string, string>[]} */
  const foreignHeaders = [
    {},
    { Origin: "null" },
    { Origin: "http://localhost:1" },
    { Origin: demo.url, "Sec-Fetch-Site": "same-site" },
  ];
  for (const route of ["race", "play", "matrix", "games", "games/any"]) {
    for (const headers of foreignHeaders) {
      assert.equal(
        (await postToApi(route, {}, headers)).status,
        403,
        `${route} with ${JSON.stringify(headers)}`,
      );
    }
  }
  const policy = (await fetch(demo.url)).headers.get("Content-Security-Policy");
  assert.match(policy ?? "", /default-src 'none'; script-src 'self';.*frame-ancestors 'none'/);
});

test("a value past its limit is refused by name", async () => {
  /** @type {[string, object, RegExp][]} */
  const cases = [
    ["race", { ...RACE, stock: 1001 }, /stock: must be from 1 to 1000/],
    ["race", { ...RACE, buyers: 0 }, /buyers: must be from 1 to 256/],
    ["race", { ...RACE, work_ms: 51 }, /work_ms: must be from 0 to 50/],
    ["race", { ...RACE, strategies: [] }, /choose at least one/],
    ["race", { ...RACE, strategies: ["shop"] }, /no strategy is called `shop`/],
    ["race", { ...RACE, repeat: 9 }, /unknown field `repeat`/],
    ["play", { lesson: "nap", strategy: "ttl" }, /no such lesson/],
    ["games", { ...GAME, lease_ms: 60_001 }, /a lease is from/],
    ["games", { ...GAME, variant: "keyed" }, /no variant keyed/],
  ];
  for (const [route, body, expected] of cases) {
    const response = await postToApi(route, body);
    assert.equal(response.status, 400);
    assert.match((await response.json()).detail, expected);
  }
});

test("one race runs at a time, and its Stop button makes room", async (context) => {
  const tab = await openTab(context, demo.url);
  await tab.type("Stock", "1000");
  await tab.type("Work, ms", "50");
  await tab.clickButton("Start the race");
  await tab.waitForText(".lane[data-live]", /Selling…/);
  const refusals = await Promise.all([postToApi("race", RACE), postToApi("matrix", {})]);
  assert.deepEqual(
    refusals.map(({ status }) => status),
    [409, 409],
  );

  await tab.clickButton("Stop");
  await tab.waitForText("[aria-label=batched]", /Stopped/);
  await waitUntil("another race can start", async () => {
    const response = await postToApi("race", RACE);
    await response.body?.cancel();
    return response.ok;
  });
});

test("three games run at a time, and each one's processes end when its page leaves", async () => {
  // This starts the Redis that all stages share.
  assert.equal(
    (await (await postToApi("play", { lesson: "race", strategy: "naive" })).json()).verdict,
    "lost_update",
  );
  const idle = demo.listChildren().length;
  const games = await Promise.all(["a", "b", "c"].map((tab) => postToApi("games", { ...GAME, tab })));
  assert.equal((await postToApi("games", GAME)).status, 503);
  await waitUntil("their instances run", () => demo.listChildren().length >= idle + 6);
  await Promise.all(games.map((game) => game.body?.cancel()));
  await waitUntil("their instances are gone", () => demo.listChildren().length <= idle);
});

test("Ctrl-C ends even a paused instance, and the page says that the server has gone", async (context) => {
  const tab = await openTab(context, `${demo.url}/#scheduler`);
  await tab.click("[data-key=pause-1]");
  await tab.waitForText(".buyer", /instance 1, paused/);
  const children = demo.listChildren().map(({ id }) => id);
  assert.deepEqual(await demo.stop(), [0, null]);
  await waitUntil("all are gone", () => !listProcesses().some(({ id }) => children.includes(id)));
  await tab.waitForText("[role=alert]", /The game has ended.*does not answer/);
});

test("a strategy whose server is missing shows the command that installs it", async (context) => {
  const onlyRedis = createTempDirectory(context);
  symlinkSync(findProgram("redis-server", "valkey-server"), `${onlyRedis}/redis-server`);
  const bare = await startServer(["demo", "--port=0"], { ...process.env, PATH: onlyRedis });
  context.after(bare.stop);
  const tab = await openTab(context, bare.url);
  await tab.waitForText(".chip:has(:disabled)", /^etcd$/);
  await tab.waitForText("form .notice code", /etcd/);
  await tab.navigateTo("#lessons/pause/etcd");
  await tab.waitForText("[role=alert] code", /etcd/);
});

test("a lone lab instance lists its strategies and points to the demo; a shop has no page", async (context) => {
  const serve = ["serve", "--listen=127.0.0.1:0", `--data-dir=${createTempDirectory(context)}`];
  const shop = await startServer(serve);
  const { headers } = await fetch(shop.url).finally(shop.stop);
  assert.equal(headers.get("content-type"), "application/json");

  const lab = await startServer([...serve, "--lab"]);
  try {
    const tab = await openTab(context, lab.url);
    await tab.waitForText("dt", /^ttl-owner$/);
    await tab.waitForText(".lead", /stocklock demo/);
  } finally {
    await lab.stop();
  }
});
