// Loading, error and unavailability notices.

import { h, setChildren } from "./dom.js";

/** A server's sentence, with what it quotes in `backticks` set as code. @param {string} text */
export function renderInlineCode(text) {
  return text.split("`").map((part, index) => (index % 2 ? h("code", {}, part) : part));
}

/** @param {string} text */
export function renderWaiting(text) {
  return h("p", { class: "notice waiting", role: "status" }, text);
}

/** @param {string} title @param {unknown} error @param {() => void} [retry] */
export function renderError(title, error, retry) {
  const reason = error instanceof Error ? error.message : String(error);
  return h(
    "div",
    { class: "notice failure", role: "alert" },
    h("p", {}, h("strong", {}, `${title}: `), renderInlineCode(reason)),
    retry && h("button", { type: "button", onclick: retry }, "Try again"),
  );
}

/** Shows the error of an action, whose button may be far from `container`. @param {HTMLElement} container @param {string} title @param {unknown} error */
export function showError(container, title, error) {
  setChildren(container, renderError(title, error)).scrollIntoView({ block: "nearest" });
}

/** The strategies that cannot run, grouped by why. @param {Unavailable[]} entries */
export function renderUnavailable(entries) {
  const reasons = [...new Set(entries.map((entry) => entry.reason))];
  return reasons.map((reason) => {
    const names = entries.filter((entry) => entry.reason === reason).map((entry) => entry.strategy);
    return h(
      "p",
      { class: "notice" },
      h("strong", {}, `${names.join(", ")} cannot run: `),
      renderInlineCode(reason),
    );
  });
}
