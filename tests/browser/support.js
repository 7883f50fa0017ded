// Real stocklock processes, each ended with the tests that use it.

import assert from "node:assert/strict";
import { execFile, execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { createInterface } from "node:readline";
import { setTimeout } from "node:timers/promises";
import { promisify } from "node:util";

/** @import { TestContext } from "node:test" */

const BINARY = process.env.STOCKLOCK_BINARY ?? assert.fail("run scripts/test-browser");
/** Only a failure waits this long. Set it lower while you write a test. */
export const TIMEOUT_MS = Number(process.env.TIMEOUT_MS ?? 120_000);

/** @param {string[]} names The first of these that is on PATH. */
export function findProgram(...names) {
  const script = 'for name; do command -v "$name" && exit; done; echo "not on PATH: $*" >&2; exit 1';
  return execFileSync("sh", ["-c", script, "sh", ...names], { encoding: "utf8" }).trim();
}

/** @param {TestContext} test */
export function createTempDirectory(test) {
  const directory = mkdtempSync(join(tmpdir(), "stocklock-browser-"));
  test.after(() => rmSync(directory, { recursive: true }));
  return directory;
}

/** Runs a command to its end. @param {string[]} args */
export function runStocklock(args) {
  return promisify(execFile)(BINARY, args, { cwd: tmpdir(), maxBuffer: 1 << 24 });
}

/** Starts `demo` or `serve`, outside the checkout. @param {string[]} args @param {NodeJS.ProcessEnv} [env] */
export async function startServer(args, env) {
  const child = spawn(BINARY, args, { cwd: tmpdir(), env, stdio: ["ignore", "pipe", "ignore"] });
  const exited = once(child, "exit");
  for await (const line of createInterface(child.stdout)) {
    const url = /^(?:Open|listening on) (http:\/\/[\d.:]+)/.exec(line)?.[1];
    if (!url) continue;
    child.stdout.resume();
    const stop = () => (child.kill("SIGINT"), exited);
    return {
      url,
      stop,
      listChildren: () => listProcesses().filter(({ parent }) => parent === child.pid),
    };
  }
  assert.fail(`stocklock ${args.join(" ")} ended before it served`);
}

/** Every process that has not ended. */
export function listProcesses() {
  const lines = execFileSync("ps", ["-A", "-o", "pid=,ppid=,stat=,args="], { encoding: "utf8" })
    .trim()
    .split("\n");
  const rows = lines.map((line) => line.trim().split(/\s+/)).filter(([, , state]) => !state.startsWith("Z"));
  return rows.map(([id, parent, , ...args]) => ({
    id: Number(id),
    parent: Number(parent),
    command: args.join(" "),
  }));
}

/**
 * Resolves to the first true value of `condition`.
 * @template Value
 * @param {string | (() => string)} description
 * @param {() => Value | Promise<Value>} condition
 */
export async function waitUntil(description, condition) {
  const deadline = Date.now() + TIMEOUT_MS;
  for (;;) {
    const value = await condition();
    if (value) return value;
    assert(
      Date.now() < deadline,
      `timed out after ${TIMEOUT_MS} ms waiting until ${typeof description === "string" ? description : description()}`,
    );
    await setTimeout(100);
  }
}
