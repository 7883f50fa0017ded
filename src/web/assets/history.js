// Back and Forward restore a history entry's scroll offsets and keyboard focus.

const MAX_VIEW_STATES = 100;

/** @typedef {{top: number, boxes: {box: Element, left: number, top: number}[], focused: Element | null}} ViewState */

/** @returns {ViewState} */
function captureViewState() {
  const boxes = [...document.querySelectorAll(".scroller")].filter((box) => box.checkVisibility());
  return {
    top: scrollY,
    boxes: boxes.map((box) => ({ box, left: box.scrollLeft, top: box.scrollTop })),
    focused: document.activeElement,
  };
}

/** @param {ViewState} viewState */
function restoreViewState({ top, boxes, focused }) {
  if (focused instanceof HTMLElement) focused.focus({ preventScroll: true });
  for (const { box, ...offsets } of boxes) box.scrollTo({ ...offsets, behavior: "instant" });
  scrollTo(0, top);
}

/** Replaces the URL hash without adding a history entry. @param {string} hash */
export function replaceHash(hash) {
  history.replaceState(history.state, "", hash);
}

/** The segments of the URL hash, in lower case: `#Lessons/pause/` has two. */
function parseHashSegments() {
  const normalized = location.hash.slice(1).replaceAll("%20", "").toLowerCase().replaceAll("_", "-");
  return normalized.split("/").filter(Boolean);
}

/** Calls `show` now, and whenever the URL hash changes. @param {(segments: string[]) => void} show */
export function watchHash(show) {
  /** @type {Map<number, ViewState>} */
  const viewStates = new Map();
  let entryId = 0;
  const handleHashChange = () => {
    viewStates.delete(entryId);
    viewStates.set(entryId, captureViewState());
    if (viewStates.size > MAX_VIEW_STATES) viewStates.delete([...viewStates.keys()][0]);
    entryId = history.state ?? Math.random();
    history.replaceState(entryId, "");
    show(parseHashSegments());
    const viewState = viewStates.get(entryId);
    if (viewState) restoreViewState(viewState);
    else scrollTo(0, 0);
  };
  history.scrollRestoration = "manual";
  addEventListener("hashchange", handleHashChange);
  handleHashChange();
}
