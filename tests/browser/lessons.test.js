// The lessons, the matrix that leads to them, and the addresses of both.

import assert from "node:assert/strict";
import { after, test } from "node:test";
import { PHONE, openTab } from "./browser.js";
import { startServer, waitUntil } from "./support.js";

const demo = await startServer(["demo", "--port=0"]);
after(demo.stop);

const PLAYED = ".player aside h2";

/** @param {string} name */
const getCellSelector = (name) => `.matrix a[aria-label^="${name}"]`;

test("the matrix fills in, is counted by the server, and is not wiped when another tab plays it", async (context) => {
  const first = await openTab(context, `${demo.url}/#matrix`);
  const second = await openTab(context, `${demo.url}/#lessons/race/naive`);
  await second.waitForText(PLAYED, /naive/);
  await second.clickButton("Matrix");
  await second.waitForText(getCellSelector("naive, race: An update is lost"));
  await second.waitForText(".toolbar", /\s1 of \d+ cells played. Failed: 1/);

  await first.waitForText(getCellSelector("local-mutex, race: Not played yet"));
  await first.clickButton("Play every cell");
  await first.waitForText(`${getCellSelector("local-mutex, race:")} .good`);
  await second.clickButton("Play every cell");
  await second.waitForText("[role=alert]", /another tab/);
  assert.equal(await second.countVisible(getCellSelector("naive, race: An update is lost")), 1);
  await first.clickButton("Stop");
  await first.waitForText("button", /Play every cell/);
  assert.equal(await first.countVisible(`${getCellSelector("local-mutex, race:")} .good`), 1);
});

test("the matrix keeps its headings in view, and Back returns to the same scroll position", async (context) => {
  const tab = await openTab(context, `${demo.url}/#matrix`, PHONE);
  await tab.waitForText(getCellSelector("setnx, crash:"));
  await tab.page.focus(getCellSelector("setnx, crash:"));
  await tab.pressKeys(...Array(12).fill("ArrowDown"));
  await tab.page.evaluate(() => scrollTo(0, document.body.scrollHeight));
  const readViewState = () =>
    tab.page.$eval(".scroller:has(.matrix)", (box) => ({
      offsets: [scrollY, box.scrollLeft, box.scrollTop].map(Math.round),
      headingsTop: box.querySelector("thead th")?.getBoundingClientRect().top ?? NaN,
      focused: document.activeElement?.getAttribute("href"),
    }));
  await tab.page.$eval(".scroller:has(.matrix)", (box) => box.scrollBy(40, 1000));
  const before = await readViewState();
  assert(
    before.offsets.every((offset) => offset > 0),
    `it has scrolled: ${before.offsets}`,
  );
  assert(before.headingsTop >= 0, `the headings are at ${before.headingsTop}`);
  assert.match(before.focused ?? "", /^#lessons\/crash\/(?!setnx$)/);

  await tab.pressKeys("Enter");
  await tab.waitForText(".lesson-title");
  assert.equal(await tab.getHash(), before.focused);
  await tab.goBack();
  await tab.waitForText(".matrix");
  assert.deepEqual(await readViewState(), before);
});

test("on a wide screen the whole matrix is on the page, under headings that stay in view", async (context) => {
  const tab = await openTab(context, `${demo.url}/#matrix`, { width: 1680, height: 600 });
  await tab.waitForText(getCellSelector("batched, race:"));
  await tab.assertFitsWidth();
  await tab.page.evaluate(() => scrollTo(0, document.body.scrollHeight));
  const [headings, lastRow] = await tab.page.$$eval(".matrix :is(thead, tbody tr:last-child)", (rows) =>
    rows.map((row) => row.getBoundingClientRect().top),
  );
  assert.equal(Math.round(headings), 0);
  assert(lastRow < 600, `the last row is at ${lastRow}`);
});

test("a lesson steps by keyboard, lights the current step, and replays with its fix", async (context) => {
  const tab = await openTab(context, `${demo.url}/#lessons/pause`);
  const first = await tab.waitForText(".caption", /\S/);
  await tab.waitForText(".steps [aria-current]", /Take the lock/);
  await tab.pressKeys("ArrowRight");
  assert.notEqual(await tab.waitForText(".caption"), first);
  await tab.pressKeys("ArrowLeft");
  assert.equal(await tab.waitForText(".caption"), first);
  await tab.click(".transport button", "Play");
  await waitUntil("it plays by itself", async () => (await tab.waitForText(".caption")) !== first);
  await tab.clickButton("To the end");
  await tab.waitForText(".ending.bad", /An update is lost\s+2 units were sold/);
  await tab.waitForText("[data-tone=wrong]", /writes\s99/);

  await tab.clickButton("The fix");
  await tab.waitForText(PLAYED, /fenced/);
  await tab.clickButton("To the end");
  await tab.waitForText(".ending.good", /refused A's/);
});

test("each step shows its Redis commands with their replies, and marks its lines of the source", async (context) => {
  const tab = await openTab(context, `${demo.url}/#lessons/race/setnx-expire`);
  const marked = async () => (await tab.getTexts(".source mark")).join("\n");
  /** @param {RegExp} caption */
  const stepTo = (caption) =>
    waitUntil(
      `the caption is ${caption}`,
      async () => caption.test(await tab.waitForText(".caption")) || tab.pressKeys("ArrowRight"),
    );

  await stepTo(/locks/);
  assert.match(
    (await tab.getTexts(".commands summary")).join("\n"),
    /^A\s*SETNX lock \S+ →\s.*1\nA\s*PEXPIRE lock \d+ →\s.*1$/,
  );
  assert.deepEqual(await tab.getTexts(".source-path"), ["src/lock/setnx_expire.rs"]);
  assert.match(await marked(), /^.*"SETNX"[^]*"PEXPIRE".*$/);

  await stepTo(/reads 100/);
  assert.match((await tab.getTexts(".commands [aria-current]")).join("\n"), /^A\s*HMGET .* →\s.*100[^\n]*$/);
  assert.match(await marked(), /record\.read/);
  assert.doesNotMatch(await marked(), /record\.write/);
  const isInView = await tab.page.$eval(".source mark", (mark) => {
    const [line, box] = [mark, mark.closest(".scroller") ?? mark].map((it) => it.getBoundingClientRect());
    return line.top >= box.top && line.bottom <= box.bottom;
  });
  assert(isInView);

  await stepTo(/unlocks/);
  assert.deepEqual(await tab.getTexts(".files [aria-pressed=true]"), ["setnx.rs"]);
  assert.match(await marked(), /"DEL"/);
  await tab.waitForText(".commands [aria-current]", /DEL lock/);

  await tab.navigateTo("#lessons/race/watchdog");
  await tab.waitForText(PLAYED, /watchdog/);
  await tab.click(".commands summary");
  await tab.waitForText(".commands dl", /EVALSHA [0-9a-f]{40}[^]*Reply[^]*Lua script[^]*HEXISTS/i);
});

test("a variant shows its own summary, steps and source, and its fix shows the token check", async (context) => {
  const tab = await openTab(context, `${demo.url}/#lessons/stale-reader`, { width: 1366, height: 768 });
  /** @param {RegExp} caption */
  const stepTo = (caption) =>
    waitUntil(
      `the caption is ${caption}`,
      async () => caption.test(await tab.waitForText(".caption")) || tab.pressKeys("ArrowRight"),
    );
  await tab.waitForText(".player aside", /only at the write[^]*Read the stock, with no token/);
  await stepTo(/reads 100/);
  await tab.waitForText(".source-path", /unchecked_read\.rs/);

  await tab.clickButton("The fix");
  await tab.waitForText(".player aside", /Read the stock, if our token is the highest/);
  await stepTo(/read refused/);
  await tab.waitForText(".files [aria-pressed=true]", /fenced_read\.lua/);
  assert.match((await tab.getTexts(".source [data-deciding]")).join("\n"), /<= highest/);
  const bottoms = await tab.page.$$eval(".source [data-deciding], .transport", (elements) =>
    elements.map((element) => element.getBoundingClientRect().bottom + scrollY),
  );
  assert(Math.max(...bottoms) <= 768, `the code and the controls end at ${bottoms}`);

  await tab.clickButton("section.rs");
  assert.match((await tab.getTexts(".source mark")).join("\n"), /record\.read/);
});

test("two buyers who hold different locks are both drawn", async (context) => {
  for (const lesson of ["two-instances/local-mutex", "segments/segmented"]) {
    const tab = await openTab(context, `${demo.url}/#lessons/${lesson}`);
    await tab.clickButton("To the end");
    const rows = await tab.page.$$eval(".timeline .lock", (rows) =>
      rows.map((row) =>
        [...row.querySelectorAll("td")].map((cell) => cell.querySelector(".band")?.textContent),
      ),
    );
    assert(
      rows[0].some((holder, column) => holder && rows[1][column] && holder !== rows[1][column]),
      lesson,
    );
  }
});

test("the address always names the lesson on the screen, so Back and sharing work", async (context) => {
  const tab = await openTab(context, `${demo.url}/#lessons/crash`);
  await tab.waitForText(PLAYED, /^setnx$/);
  await tab.clickButton("Matrix");
  await tab.waitForText(".matrix");
  await tab.clickButton("Lessons");
  await tab.waitForText(PLAYED, /^setnx$/);
  assert.equal(await tab.getHash(), "#lessons/crash/setnx");
  await tab.clickButton("Lessons");
  const [title] = await tab.getTexts("h1");

  await tab.clickButton("The fix");
  await tab.waitForText(PLAYED, /^(?!setnx$)/);
  await tab.goBack();
  await tab.waitForText(PLAYED, /^setnx$/);
  const shared = await openTab(context, demo.url + "/" + (await tab.getHash()));
  await shared.waitForText(PLAYED, /^setnx$/);
  assert.deepEqual(await shared.getTexts("h1"), [title]);
  await tab.goBack();
  await tab.waitForText(".matrix");
});

test("a misspelt address plays nothing and offers the right ones", async (context) => {
  const tab = await openTab(context, `${demo.url}/#lessons/pause/fencd`);
  /** @type {[string, RegExp][]} */
  const cases = [
    ["#lessons/pause/fencd", /pause has no strategy fencd/],
    ["#lessons/pause/fenced/keyed", /no strategy fenced\/keyed/],
    ["#lesons/pause", /no view called lesons/],
    ["#lessons/paus", /no lesson called paus/],
  ];
  for (const [hash, expected] of cases) {
    await tab.navigateTo(hash);
    await tab.waitForText("[role=alert]", expected);
    assert.equal(await tab.countVisible(".player, .waiting"), 0);
  }
  await tab.click(".choices a", "race");
  await tab.waitForText(PLAYED, /naive/);
  await tab.navigateTo("#Lessons/Race/Local_Mutex/");
  await tab.waitForText(PLAYED, /local-mutex/);
  assert.equal(await tab.getHash(), "#lessons/race/local-mutex");
});

test("Right steps through the lesson that was just chosen from a menu", async (context) => {
  const tab = await openTab(context, `${demo.url}/#lessons/race`);
  await tab.waitForText(PLAYED, /naive/);
  const option = await tab.page.$$eval(
    "option",
    (all) => all.find(({ text }) => text.endsWith(" two-instances"))?.text,
  );
  for (const [label, choice, played] of [
    ["Lesson", String(option), "local-mutex"],
    ["Strategy", "ttl", "ttl"],
  ]) {
    await tab.selectOption(label, choice);
    await tab.waitForText(PLAYED, RegExp(`^${played}$`));
    const first = await tab.waitForText(".caption");
    await tab.pressKeys("ArrowRight");
    assert.notEqual(await tab.waitForText(".caption"), first);
    assert.equal(await tab.getHash(), `#lessons/two-instances/${played}`);
    assert.equal(await tab.page.$eval("select:focus", (menu) => menu.value), choice);
  }
});

test("the theme lasts through a reload, and reaches other tabs", async (context) => {
  const tab = await openTab(context, demo.url);
  const other = await openTab(context, demo.url);
  const getBackgroundColor = (/** @type {typeof tab} */ { page }) =>
    page.$eval("html", (root) => getComputedStyle(root).backgroundColor);
  const before = await getBackgroundColor(tab);
  await tab.clickButton("Light / dark");
  const chosen = await getBackgroundColor(tab);
  assert.notEqual(chosen, before);
  await tab.page.reload();
  assert.equal(await getBackgroundColor(tab), chosen);
  await waitUntil("the other tab follows", async () => (await getBackgroundColor(other)) === chosen);
});

test("a lesson and the matrix fit a phone with large text", async (context) => {
  const tab = await openTab(context, `${demo.url}/#lessons/wrong-renewal`, PHONE);
  await tab.enlargeText();
  await tab.clickButton("To the end");
  await tab.waitForText(".ending");
  await tab.assertFitsWidth();
  await tab.navigateTo("#matrix");
  await tab.waitForText(".matrix");
  await tab.assertFitsWidth();
});
