// The source files that a play ran, with the lines of the current step marked.

import { setChildren, h, renderPanel, renderScroller } from "./dom.js";

/** How many lines stay in view above the first deciding one. */
const LINES_OF_CONTEXT = 3;

/** @param {string} text @param {SourceMark} [mark] */
function renderLines(text, mark) {
  return text
    .trimEnd()
    .split("\n")
    .map((line, index) =>
      h(
        "li",
        {
          "data-comment": /^\s*(\/\/|--)/.test(line),
          "data-deciding": mark?.deciding_lines.includes(index + 1),
        },
        h(mark?.lines.includes(index + 1) ? "mark" : "span", {}, line),
      ),
    );
}

/** The file's name, with its directory if the name alone says too little. @param {string} path @param {Source["files"]} files */
function formatTabLabel(path, files) {
  const segments = path.split("/");
  const name = segments[segments.length - 1];
  const isShared = files.some((file) => file.path !== path && file.path.endsWith(`/${name}`));
  return isShared || /^(mod|\*)\./.test(name) ? segments.slice(-2).join("/") : name;
}

/** @param {Source} source */
export function createSourceViewer({ files }) {
  const tabs = h("div", { class: "files" });
  const path = h("span", { class: "name source-path" });
  const lines = h("ol", { class: "source" });
  const box = renderScroller("Source code", lines);
  let shown = files[0];

  /** @param {Source["files"][number]} file @param {SourceMark[]} marks */
  function openFile(file, marks) {
    const findMark = (/** @type {typeof file} */ each) => marks.find((mark) => mark.path === each.path);
    const renderTab = (/** @type {typeof file} */ each) =>
      h(
        "button",
        {
          class: "small name",
          title: each.path,
          "data-key": each.path,
          "data-marked": Boolean(findMark(each)),
          "aria-pressed": String(each === file),
          onclick: () => openFile(each, marks),
        },
        formatTabLabel(each.path, files),
      );
    const mark = findMark(file);
    const top = file === shown ? box.scrollTop : 0;
    shown = file;
    setChildren(path, file.path);
    setChildren(tabs, files.map(renderTab));
    setChildren(lines, renderLines(file.text, mark));
    const first = mark && lines.children[Math.max(0, mark.deciding_lines[0] - 1 - LINES_OF_CONTEXT)];
    box.scrollTop = first instanceof HTMLElement ? first.offsetTop : top;
  }

  /** Opens the file that decides the step. A step that runs no code leaves the file as it is. @param {SourceMark[]} marks */
  function show(marks) {
    const file = files.find((each) => each.path === marks[0]?.path) ?? shown;
    if (file) openFile(file, marks);
  }
  return {
    element: renderPanel("The code", ["This step's code is marked. ", path], tabs, box),
    show,
  };
}
