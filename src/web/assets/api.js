// Calls to the server. Each failure is an Error whose message can be shown as it is.

/** An error response, with its status code. */
export class HttpError extends Error {
  /** @param {number} status @param {string} detail */
  constructor(status, detail) {
    super(detail);
    this.status = status;
  }
}

/** Replaces fetch's uninformative errors. @param {unknown} error @returns {never} */
function rethrowNetworkError(error) {
  if (error instanceof TypeError)
    throw new Error("the server does not answer; is `stocklock` still running?");
  const isTimeout = error instanceof DOMException && error.name === "TimeoutError";
  throw isTimeout ? new Error("the server or its store did not answer in time") : error;
}

/** @param {string} path @param {RequestInit} [options] */
export async function sendRequest(path, options) {
  const response = await fetch(path, options).catch(rethrowNetworkError);
  if (response.ok) return response;
  const problem = await response.json().catch(() => ({}));
  throw new HttpError(response.status, problem.detail ?? `the server answered ${response.status}`);
}

/** @param {string} path @param {AbortSignal} [signal] */
export async function getJson(path, signal) {
  return (await sendRequest(path, { signal })).json();
}

/** @param {string} route @param {object} body @param {AbortSignal} signal */
export function sendPost(route, body, signal) {
  const headers = { "Content-Type": "application/json" };
  return sendRequest(`/page/api/${route}`, { method: "POST", headers, body: JSON.stringify(body), signal });
}

/** @param {string} route @param {object} body @param {AbortSignal} signal */
export async function postJson(route, body, signal) {
  return (await sendPost(route, body, signal)).json();
}

/**
 * Starts a long task, passes each update to `onUpdate`, and resolves to its result. Aborting cancels it.
 * @template Update
 * @param {string} route
 * @param {object} body
 * @param {AbortSignal} signal
 * @param {(update: Update) => void} onUpdate
 */
export async function streamUpdates(route, body, signal, onUpdate) {
  const reader = (await sendPost(route, body, signal)).body?.pipeThrough(new TextDecoderStream()).getReader();
  let partialLine = "";
  for (;;) {
    const chunk = await reader?.read().catch(rethrowNetworkError);
    signal.throwIfAborted();
    if (!chunk || chunk.done) throw new Error("the server ended it without a result");
    const lines = (partialLine + chunk.value).split("\n");
    partialLine = lines.pop() ?? "";
    for (const update of lines.map((line) => JSON.parse(line))) {
      if ("failed" in update) throw new Error(update.failed);
      if ("done" in update) return update.done;
      onUpdate(update);
    }
  }
}
