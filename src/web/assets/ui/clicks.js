// Protects a button that the first click of a double click replaces or changes.

/**
 * Drops every click of a series but the first. A key press has `detail` 0, so it always counts.
 * @template {HTMLElement} Target
 * @param {Target} button
 */
export function ignoreRepeatedClicks(button) {
  /** @param {MouseEvent} event */
  const dropIfRepeated = (event) => {
    if (event.detail <= 1) return;
    event.preventDefault();
    event.stopImmediatePropagation();
  };
  button.addEventListener("click", dropIfRepeated, { capture: true });
  return button;
}
