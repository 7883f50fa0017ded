// The browser that TEST_BROWSER names. One runs for each test file, and each test has its own profile.

import assert from "node:assert/strict";
import { after } from "node:test";
import puppeteer from "puppeteer-core";
import { TIMEOUT_MS, findProgram, createTempDirectory } from "./support.js";
import { Tab } from "./tab.js";

/** @import { TestContext } from "node:test" */
/** @import { BrowserContext, LaunchOptions } from "puppeteer-core" */

export const PHONE = { width: 360, height: 740 };
const LAPTOP = { width: 1280, height: 800 };

/** Neither may look up a name, so neither can reach its maker's servers. @type {Record<string, () => LaunchOptions>} */
const LAUNCH_OPTIONS = {
  chromium: () => ({
    executablePath: findProgram(process.env.CHROMIUM ?? "chromium", "chromium-browser", "google-chrome"),
    args: [
      "--disable-gpu",
      "--disable-quic",
      "--disable-background-networking",
      "--disable-component-update",
      "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
      // Chromium's sandbox does not start as root.
      ...(process.getuid?.() === 0 ? ["--no-sandbox"] : []),
    ],
  }),
  firefox: () => ({
    browser: "firefox",
    executablePath: findProgram(process.env.FIREFOX ?? "firefox-esr", "firefox"),
    extraPrefsFirefox: {
      "network.dns.disabled": true,
      "network.trr.mode": 5,
      "network.captive-portal-service.enabled": false,
      "network.connectivity-service.enabled": false,
      "dom.push.connection.enabled": false,
      "browser.download.alwaysOpenPanel": false,
    },
  }),
};

const options = LAUNCH_OPTIONS[process.env.TEST_BROWSER ?? ""] ?? assert.fail("run scripts/test-browser");
const browser = await puppeteer.launch({ ...options(), timeout: TIMEOUT_MS });
after(() => browser.close());

/** @type {WeakMap<TestContext, {profile: BrowserContext, downloads: string, pageErrors: string[]}>} */
const sessions = new WeakMap();

/** @param {TestContext} test */
async function openSession(test) {
  const downloads = createTempDirectory(test);
  const profile = await browser.createBrowserContext({
    downloadBehavior: { policy: "allow", downloadPath: downloads },
  });
  const session = { profile, downloads, pageErrors: /** @type {string[]} */ ([]) };
  sessions.set(test, session);
  test.after(async () => {
    await profile.close();
    assert.deepEqual(session.pageErrors, []);
  });
  return session;
}

/**
 * Opens a tab beside the test's other tabs. The test fails if its script throws, or if it breaks its
 * content security policy, which allows no other site.
 * @param {TestContext} test
 * @param {string} url
 */
export async function openTab(test, url, viewport = LAPTOP) {
  const { profile, downloads, pageErrors } = sessions.get(test) ?? (await openSession(test));
  const page = await profile.newPage();
  page.setDefaultTimeout(TIMEOUT_MS);
  page.on("pageerror", (error) => pageErrors.push(String(error)));
  page.on(
    "console",
    (message) => message.text().startsWith("policy broken") && pageErrors.push(message.text()),
  );
  await page.evaluateOnNewDocument(() =>
    addEventListener("securitypolicyviolation", ({ blockedURI, violatedDirective }) => {
      // Browsers ask for this by themselves.
      if (!blockedURI.endsWith("/favicon.ico"))
        console.error(`policy broken: ${violatedDirective} ${blockedURI}`);
    }),
  );
  await page.setViewport(viewport);
  await page.goto(url);
  return new Tab(page, downloads);
}
