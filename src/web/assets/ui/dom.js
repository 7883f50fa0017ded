// Builds elements. Strings become text nodes, never markup, so nobody's text can become code.

/**
 * An HTML element. An attribute whose value is a function is a listener: `onclick`.
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Attributes} [attributes]
 * @param {Child[]} children
 */
export function h(tag, attributes = {}, ...children) {
  return setChildren(setAttributes(document.createElement(tag), attributes), children);
}

/** An SVG element. @param {string} tag @param {Attributes} attributes @param {Child[]} children */
export function svg(tag, attributes, ...children) {
  return setChildren(
    setAttributes(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes),
    children,
  );
}

/**
 * Sets attributes. `false` or nothing removes one, and `--name` is a CSS variable.
 * @template {HTMLElement | SVGElement} Target
 * @param {Target} element
 * @param {Attributes} attributes
 */
export function setAttributes(element, attributes) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") element.addEventListener(name.slice("on".length), value);
    else if (name.startsWith("--")) element.style.setProperty(name, String(value));
    else if (value === false || value == null) element.removeAttribute(name);
    else element.setAttribute(name, value === true ? "" : String(value));
  }
  return element;
}

/**
 * Replaces an element's children. Keyboard focus moves to the new child with the same `data-key`.
 * @template {Element} Target
 * @param {Target} element
 * @param {Child[]} children
 */
export function setChildren(element, ...children) {
  const focused = element.contains(document.activeElement) ? document.activeElement : null;
  const key = focused?.getAttribute("data-key");
  element.replaceChildren(...flattenChildren(children));
  const replacement = key && element.querySelector(`[data-key="${CSS.escape(key)}"]`);
  if (replacement instanceof HTMLElement) replacement.focus({ preventScroll: true });
  return element;
}

/** @param {Child} child @returns {(Node | string)[]} */
function flattenChildren(child) {
  if (Array.isArray(child)) return child.flatMap(flattenChildren);
  if (child === false || child == null) return [];
  return [typeof child === "number" ? String(child) : child];
}

/** A box that the keyboard can scroll sideways. @param {string} label @param {Child[]} children */
export function renderScroller(label, ...children) {
  return h("div", { class: "scroller", role: "region", "aria-label": label, tabindex: 0 }, children);
}

/** A control under its label. @param {string} label @param {HTMLElement} control */
export function renderField(label, control) {
  return h("label", { class: "field" }, h("span", { class: "eyebrow" }, label), control);
}

/**
 * A drop-down list.
 * @template Value
 * @param {Value[]} values
 * @param {(value: Value) => string} label
 * @param {Value} selected
 * @param {(value: Value) => void} onChange
 */
export function renderSelect(values, label, selected, onChange) {
  const options = values.map((value) =>
    h("option", { selected: label(value) === label(selected) }, label(value)),
  );
  const select = h("select", {}, options);
  select.addEventListener("change", () => onChange(values[select.selectedIndex]));
  return select;
}

/** The top of a view. @param {Child} title @param {Child[]} lead */
export function renderHeading(title, ...lead) {
  return h("header", { class: "heading" }, h("h1", {}, title), h("p", { class: "lead" }, lead));
}

/** @param {string} title @param {Child} note @param {Child[]} children */
export function renderPanel(title, note, ...children) {
  const top = h("header", {}, h("h2", {}, title), h("p", { class: "muted" }, note));
  return h("section", { class: "card panel" }, top, children);
}
