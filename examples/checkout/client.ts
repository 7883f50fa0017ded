import { setTimeout as sleep } from "node:timers/promises";
import createClient from "openapi-fetch";
import type { paths } from "./api.d.ts";

const MAX_ATTEMPTS = 8;
const RETRYABLE_STATUSES = [502, 503, 504];

/**
 * A client that uses the instances round-robin, and retries a request whose outcome is unknown.
 * So give every sale, refund and adjustment an Idempotency-Key. Other requests are idempotent.
 */
export function connect(instances: string[], token: string | undefined) {
  let requestCount = 0;

  async function sendWithRetries(request: Request) {
    const { method, headers } = request;
    const { pathname, search } = new URL(request.url);
    const body = request.body && (await request.text());

    for (let attempt = 1; ; attempt++) {
      const url = new URL(pathname + search, instances[requestCount++ % instances.length]);
      try {
        const response = await fetch(url, { method, headers, body, signal: AbortSignal.timeout(10_000) });
        // Read the body here, so that a truncated response is retried.
        const text = await response.text();
        if (RETRYABLE_STATUSES.includes(response.status)) throw new Error(`${response.statusText}: ${text}`);
        return new Response(text, response);
      } catch (cause) {
        // A shop that stops retrying a sale should call POST /orders/void with its key.
        if (attempt === MAX_ATTEMPTS) throw new Error(`${method} ${pathname}: outcome unknown`, { cause });
        console.warn(`${method} ${url.href}: ${String(cause)}; retrying`);
        await sleep(2 ** attempt * (25 + 25 * Math.random()));
      }
    }
  }

  return createClient<paths>({
    baseUrl: "http://localhost", // `sendWithRetries` replaces it with an instance's URL.
    headers: token ? { Authorization: `Bearer ${token}` } : {},
    fetch: sendWithRetries,
  });
}

/** The body of a 200. Throws on any other response. */
export async function unwrap<T>(call: Promise<{ data?: T; error?: unknown }>): Promise<T> {
  const { data, error } = await call;
  if (data === undefined) throw new Error(`request rejected: ${JSON.stringify(error)}`);
  return data;
}
