// `check --report`, opened from the disk with no server.

import assert from "node:assert/strict";
import { writeFileSync } from "node:fs";
import { test } from "node:test";
import { fileURLToPath, pathToFileURL } from "node:url";
import { PHONE, openTab } from "./browser.js";
import { runStocklock, createTempDirectory } from "./support.js";

const SERVICE = fileURLToPath(new URL("../it/check/service.py", import.meta.url));

test("a check's report has each verdict, and the commands of a finding", async (context) => {
  const directory = createTempDirectory(context);
  const file = `${directory}/<b>.toml`;
  const page = `${directory}/check.html`;
  const lines = [
    `run = "python3 '${SERVICE}' leased"`,
    'buy = { http = "POST /buy" }',
    'set_stock = { redis = "SET stock {stock}" }',
    'get_stock = { redis = "GET stock" }',
  ];
  writeFileSync(file, lines.join("\n"));
  await assert.rejects(runStocklock(["check", file, "--faults=none,pause", `--report=${page}`]), { code: 1 });

  const tab = await openTab(context, pathToFileURL(page).href, PHONE);
  assert.deepEqual(await tab.getTexts("h1"), [file]);
  assert.equal(await tab.countVisible(".stamp.good"), 1);
  await tab.waitForText(".stamp.bad", /oversold/i);
  await tab.waitForText(".timeline", /GET stock →\s1/);
  await tab.waitForText('[data-tone="wrong"]', /SET stock 0/);
  await tab.assertFitsWidth();
});
