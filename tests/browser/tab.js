// One tab, used as a person uses it: with the mouse and the keyboard, and only on what is visible.

import assert from "node:assert/strict";
import { readFileSync, readdirSync } from "node:fs";
import { join } from "node:path";
import { waitUntil } from "./support.js";

export class Tab {
  /** @param {import("puppeteer-core").Page} page @param {string} downloads */
  constructor(page, downloads) {
    this.page = page;
    this.downloads = downloads;
  }

  /** The text of each visible match, as it is now. @param {string} selector */
  async getTexts(selector) {
    await this.page.bringToFront();
    return this.page.evaluate((selector) => {
      const all = /** @type {HTMLElement[]} */ ([...document.querySelectorAll(selector)]);
      return all.filter((each) => each.checkVisibility()).map((each) => (each.innerText ?? "").trim());
    }, selector);
  }

  /** @param {string} selector */
  async countVisible(selector) {
    return (await this.getTexts(selector)).length;
  }

  /** Waits for a visible match whose text matches `pattern`, and returns the text. @param {string} selector */
  async waitForText(selector, pattern = /(?:)/) {
    /** @type {string[]} */
    let texts = [];
    const matches = async () => (texts = await this.getTexts(selector)).some((text) => pattern.test(text));
    await waitUntil(() => `${selector} shows ${pattern}; it shows ${JSON.stringify(texts)}`, matches);
    return texts.find((text) => pattern.test(text)) ?? "";
  }

  /** @param {string} selector */
  async waitUntilHidden(selector) {
    await waitUntil(`${selector} is gone`, async () => (await this.countVisible(selector)) === 0);
  }

  /** Waits for a visible match whose text starts with `prefix`. @param {string} selector */
  async #find(selector, prefix = "") {
    await this.page.bringToFront();
    const search = async () => {
      const handle = await this.page.evaluateHandle(
        (selector, prefix) =>
          [...document.querySelectorAll(selector)].find(
            (each) => each.checkVisibility() && each.textContent.startsWith(prefix),
          ),
        selector,
        prefix,
      );
      return /** @type {import("puppeteer-core").ElementHandle<Element>} */ (handle.asElement());
    };
    return waitUntil(`there is a ${selector} ${prefix}`, search);
  }

  /** @param {string} selector @param {string} [prefix] */
  async click(selector, prefix) {
    await (await this.#find(selector, prefix)).asLocator().click();
  }

  /** Clicks a button or a link. @param {string} prefix */
  clickButton(prefix) {
    return this.click("button, a", prefix);
  }

  /** Focuses the control of a field. @param {string} label */
  async #focusControl(label) {
    const control = (await (await this.#find(".field", label)).$("input, select")) ?? assert.fail(label);
    await control.focus();
    return control;
  }

  /** Replaces a field's text. @param {string} label @param {string} text */
  async type(label, text) {
    const input = await this.#focusControl(label);
    await input.evaluate((input) => input instanceof HTMLInputElement && input.select());
    await this.page.keyboard.type(text);
  }

  /** @param {string} label @param {string} option */
  async selectOption(label, option) {
    assert.deepEqual(await (await this.#focusControl(label)).select(option), [option]);
  }

  /** @param {import("puppeteer-core").KeyInput[]} keys */
  async pressKeys(...keys) {
    await this.page.bringToFront();
    for (const key of keys) await this.page.keyboard.press(key);
  }

  /** The URL hash. */
  getHash() {
    return this.page.evaluate(() => location.hash);
  }

  /** Changes the URL hash. @param {string} hash */
  navigateTo(hash) {
    return this.page.evaluate((hash) => location.assign(hash), hash);
  }

  goBack() {
    return this.page.evaluate(() => history.back());
  }

  /** Clicks a link that saves an HTML file, and returns the file's path. @param {string} prefix */
  async downloadFile(prefix) {
    const before = readdirSync(this.downloads);
    await this.clickButton(prefix);
    const isComplete = (/** @type {string} */ path) => readFileSync(path, "utf8").endsWith("</html>\n");
    const findDownload = () => {
      const added = readdirSync(this.downloads).filter(
        (name) => name.endsWith(".html") && !before.includes(name),
      );
      return added.map((name) => join(this.downloads, name)).find(isComplete) ?? "";
    };
    return waitUntil("the file is saved", findDownload);
  }

  /** Doubles the text, as a phone's largest setting does. */
  enlargeText() {
    return this.page.evaluate(() => (document.documentElement.style.fontSize = "200%"));
  }

  async assertFitsWidth() {
    const excess = await this.page.evaluate(
      () => document.documentElement.scrollWidth - document.documentElement.clientWidth,
    );
    assert(excess <= 0, `${await this.getHash()} is ${excess} px too wide`);
  }
}
