// `bench --report`, opened from the disk with no server.

import assert from "node:assert/strict";
import { test } from "node:test";
import { pathToFileURL } from "node:url";
import { SETTING_NAMES } from "../../src/web/assets/ui/settings.js";
import { PHONE, openTab } from "./browser.js";
import { runStocklock, createTempDirectory, startServer } from "./support.js";

const QUICK = ["--stock=20", "--requests=32", "--json"];

test("a sweep's report has the audited figures, curves and settings", async (context) => {
  const file = `${createTempDirectory(context)}/sweep.html`;
  const sweep = ["--strategies=naive,atomic,shop", "--connections=1,8,16", "--work=2ms,5ms"];
  /** @type {BenchReport} */
  const { runs } = JSON.parse((await runStocklock(["bench", ...QUICK, ...sweep, `--report=${file}`])).stdout);
  const tab = await openTab(context, pathToFileURL(file).href, PHONE);

  assert.deepEqual(await tab.getTexts("h1"), ["naive failed the audit"]);
  assert.equal((await tab.getTexts(".audit tbody tr")).length, runs.length);
  for (const name of ["Sales a second, by buyers", "99th percentile in ms, by buyers"]) {
    assert.equal(await tab.countVisible(`[aria-label="${name}"] polyline`), 3);
    assert.equal(await tab.countVisible(`[aria-label="${name}"] .cross`), 2);
    assert.equal(await tab.countVisible(`[aria-label="${name}"] .doubt`), 3);
  }
  await tab.waitForText(".facts", /Buyers\s+1, 8, 16[^]*32 orders/i);

  // The sentence and the bars are from one setting, whichever is chosen. The shop has no work time.
  const formatSpeed = (/** @type {Run} */ run) => Math.round(run.sales_per_second).toLocaleString("en-US");
  for (const [buyers, work] of [
    [16, 5],
    [8, 5],
    [8, 2],
  ]) {
    await tab.selectOption("Buyers", String(buyers));
    await tab.selectOption("Work, ms", String(work));
    const shown = runs.filter((run) => run.connections === buyers && [work, 0].includes(Number(run.work_ms)));
    const figures = await tab.getTexts(".chart:not(.ruled) .figure");
    assert.deepEqual(figures.sort(), shown.map(formatSpeed).sort());
    const [atomic, shop] = ["atomic", "shop"].map((name) =>
      formatSpeed(shown.find((run) => run.strategy === name) ?? assert.fail(name)),
    );
    await tab.waitForText(
      ".ranking",
      RegExp(`With work outside the lock: atomic passed the audit, at ${atomic} sales`),
    );
    await tab.waitForText(".ranking", RegExp(`With no work: shop passed the audit, at ${shop} sales`));
  }
  await tab.selectOption("Buyers", "1");
  await tab.waitForText(".ranking", /none is ranked/);
  await tab.assertFitsWidth();
});

test("a report has each note of the terminal, and ranks only runs with equal work and durability", async (context) => {
  const file = `${createTempDirectory(context)}/notes.html`;
  const flags = [
    "--strategies=shop,postgres-update,watchdog",
    "--work=20ms",
    "--delay=1ms",
    "--connections=4",
  ];
  const { stdout } = await runStocklock(["bench", "--stock=8", "--requests=8", ...flags, `--report=${file}`]);
  const tab = await openTab(context, pathToFileURL(file).href);

  const terminalNotes = stdout
    .replaceAll("`", "")
    .trim()
    .split(/^stocklock .* cores.*\n/m)[1];
  assert.deepEqual(await tab.getTexts(".caveats li"), terminalNotes.split("\n"));
  for (const note of [
    /No fault/,
    /outside any lock/,
    /hand-over on/,
    /real delay/,
    /shop: .*no work/,
    /to disk/,
  ])
    assert.match(terminalNotes, note);
  await tab.waitForText(".heading", /20 ms, but none for shop/);
  const ranking = await tab.waitForText(
    ".ranking",
    /With work outside the lock and fsync on every write: postgres-update passed/,
  );
  await tab.waitForText(".designs tr", /^postgres-update\s.*\sPostgres\s+yes\s+no\s+0\s+0\s+lost-reply/);
  assert.doesNotMatch(ranking, /fastest/);
});

test("every setting that bench can sweep has a name in the report", async (context) => {
  const file = `${createTempDirectory(context)}/carts.html`;
  const sweep = ["--strategies=shop", "--connections=4", "--skus=2", "--cart=1,2", "--rate=1000"];
  const { runs } = JSON.parse((await runStocklock(["bench", ...QUICK, ...sweep, `--report=${file}`])).stdout);
  const fields = Object.keys(runs[0]);
  const settings = fields.slice(fields.indexOf("strategy") + 1, fields.indexOf("verdict"));
  assert.deepEqual(settings.sort(), [...Object.keys(SETTING_NAMES), "stock", "keys"].sort());

  const tab = await openTab(context, pathToFileURL(file).href);
  await tab.selectOption("Items in a cart", "1");
  await tab.waitForText(".ranking", /shop passed the audit/);
});

test("a strategy that ignores a swept setting is compared at each of its values", async (context) => {
  const file = `${createTempDirectory(context)}/locks.html`;
  const sweep = ["--strategies=atomic,setnx,watchdog", "--handover=on,off", "--retry=1ms,2ms"];
  await runStocklock(["bench", ...QUICK, ...sweep, "--lease=20s,30s", "--connections=4", `--report=${file}`]);
  const tab = await openTab(context, pathToFileURL(file).href);
  assert.equal(await tab.countVisible(".audit tbody tr"), 7);
  for (const [setting, value] of [
    ["Hand-over", "on"],
    ["Hand-over", "off"],
    ["Pause between polls, ms", "1"],
    ["Lease (TTL), ms", "20000"],
  ]) {
    await tab.selectOption(setting, value);
    await tab.waitForText(".ranking", /atomic passed the audit[^]*Of the 2 strategies/);
  }
  assert.equal(await tab.countVisible('[aria-label="Sales a second, by hand-over"] circle'), 6);
});

test("a name that looks like markup stays text", async (context) => {
  const file = `${createTempDirectory(context)}/text.html`;
  const name = "</script><!--<h1>库存 & {co}";
  const demo = await startServer(["demo", "--port=0"]);
  const args = ["bench", ...QUICK, `--target=${demo.url}`, `--strategies=atomic,${name}`, `--report=${file}`];
  await runStocklock(args).finally(demo.stop);
  const tab = await openTab(context, pathToFileURL(file).href);
  assert.deepEqual(await tab.getTexts("h1"), ["No strategy failed the audit"]);
  assert.deepEqual(await tab.getTexts(".notice strong"), [`${name} cannot run:`]);
});

test("a report that has nowhere to go is refused before the benchmark", async (context) => {
  const directory = createTempDirectory(context);
  await assert.rejects(
    runStocklock(["bench", `--report=${directory}/no/report.html`]),
    /the parent directory does not exist/,
  );
  await assert.rejects(runStocklock(["bench", `--report=${directory}`]), /the path is a directory/);
});
