// The matrix: every strategy against every fault. No cell is filled in until it has been played.

import { streamUpdates, getJson } from "../api.js";
import { ignoreRepeatedClicks } from "../ui/clicks.js";
import { setChildren, h, renderHeading, renderScroller, setAttributes } from "../ui/dom.js";
import { renderUnavailable, renderError, showError } from "../ui/notice.js";
import { buildLessonLink, formatSubject, listSubjects, listUnavailable } from "../ui/subject.js";

const POLL_INTERVAL_MS = 1000;
/** @type {VerdictView} */
const UNPLAYED = { verdict: "unplayed", mark: "·", label: { tone: "doubt", words: "Not played yet" } };
/** @type {Record<string, [rows: number, columns: number]>} */
const ARROWS = { ArrowUp: [-1, 0], ArrowDown: [1, 0], ArrowLeft: [0, -1], ArrowRight: [0, 1] };

/** @param {VerdictView} words */
function renderMark({ verdict, mark, label }) {
  return h("span", { class: `mark ${label.tone}`, "data-verdict": verdict }, mark);
}

/** Arrow keys move between cells, so that the whole grid is one stop for Tab. @param {(HTMLElement | null)[][]} grid */
function enableArrowNavigation(grid) {
  const links = grid.flat().filter((link) => link !== null);
  const setTabStop = (/** @type {HTMLElement} */ stop) =>
    links.forEach((link) => (link.tabIndex = link === stop ? 0 : -1));
  setTabStop(links[0]);
  grid.forEach((cells, row) =>
    cells.forEach((link, column) => {
      link?.addEventListener("focus", () => setTabStop(link));
      link?.addEventListener("keydown", (event) => {
        if (!(event.key in ARROWS) || event.altKey || event.metaKey) return;
        event.preventDefault();
        const [down, right] = ARROWS[event.key];
        const getCellAt = (/** @type {number} */ distance) =>
          grid[row + distance * down]?.[column + distance * right];
        let distance = 1;
        while (getCellAt(distance) === null) distance += 1;
        getCellAt(distance)?.focus();
      });
    }),
  );
}

/** @param {Catalog} catalog @returns {View} */
export function createMatrixView({ strategies, lessons, verdicts }) {
  const viewsByVerdict = Object.fromEntries([...verdicts, UNPLAYED].map((words) => [words.verdict, words]));
  const subjects = strategies.filter(({ reason }) => !reason).flatMap(listSubjects);
  /** @type {Map<string, HTMLElement>} */
  const links = new Map();
  const grid = subjects.map((subject) =>
    lessons.map((lesson) => {
      if (!lesson.subjects.some((each) => formatSubject(each) === formatSubject(subject))) return null;
      const link = h("a", { href: buildLessonLink(lesson, subject) });
      links.set(`${formatSubject(subject)}, ${lesson.name}`, link);
      return link;
    }),
  );
  enableArrowNavigation(grid);
  const progress = h("progress", { hidden: true, "aria-label": "Cells played in this run" });
  const tally = h("p", { class: "muted tally-line" });
  const errors = h("div");

  /** @param {Cell[]} cells */
  function drawCells(cells) {
    const played = new Map(cells.map((cell) => [`${formatSubject(cell)}, ${cell.lesson}`, cell]));
    for (const [name, link] of links) {
      const words = played.get(name) ?? UNPLAYED;
      const label = `${name}: ${words.label.words}`;
      if (link.title !== label)
        setChildren(setAttributes(link, { "aria-label": label, title: label }), renderMark(words));
    }
  }

  /** @param {Matrix} matrix */
  function draw(matrix) {
    drawCells(matrix.cells);
    if (tally.textContent !== matrix.tally) setChildren(tally, matrix.tally);
  }

  /** @type {AbortController | null} */
  let running = null;
  async function playAll() {
    const { signal } = (running = new AbortController());
    const handleUpdate = (/** @type {{matrix: Matrix, played: number}} */ { matrix, played }) => {
      draw(matrix);
      setAttributes(progress, { max: matrix.total, value: played });
    };
    setChildren(button, "Stop");
    setChildren(errors);
    setAttributes(progress, { hidden: false, value: null });
    await streamUpdates("matrix", {}, signal, handleUpdate).then(draw, (error) => {
      if (!signal.aborted) showError(errors, "The matrix was not played to its end", error);
    });
    running = null;
    progress.hidden = true;
    setChildren(button, "Play every cell");
  }
  const button = h(
    "button",
    { class: "primary", onclick: () => (running ? running.abort() : playAll()) },
    "Play every cell",
  );
  drawCells([]);

  const readErrors = h("div");
  let polling = new AbortController();

  /** Adds the cells that a lesson or another tab plays. It polls, since a stream would hold a connection. @param {AbortSignal} signal */
  async function pollCells(signal) {
    while (!signal.aborted) {
      try {
        if (!running && !document.hidden) draw(await getJson("/page/api/matrix", signal));
        setChildren(readErrors);
      } catch (error) {
        if (!signal.aborted && !readErrors.hasChildNodes())
          setChildren(readErrors, renderError("The verdicts cannot be read", error));
      }
      await new Promise((resolve) => setTimeout(resolve, POLL_INTERVAL_MS));
    }
  }

  function show() {
    setChildren(errors);
    polling.abort();
    pollCells((polling = new AbortController()).signal);
  }

  const headings = lessons.map(({ name, title }) => h("th", { scope: "col", title }, name));
  const rows = subjects.map((subject, row) =>
    h(
      "tr",
      {},
      h(
        "th",
        { scope: "row", class: "name" },
        subject.variant ? h("small", {}, formatSubject(subject)) : subject.strategy,
      ),
      grid[row].map((link) =>
        h("td", {}, link ?? (!subject.variant && renderMark(viewsByVerdict.not_applicable))),
      ),
    ),
  );
  const table = h(
    "table",
    { class: "matrix" },
    h("thead", {}, h("tr", {}, h("td"), headings)),
    h("tbody", {}, rows),
  );
  const legend = Object.values(viewsByVerdict).map((words) =>
    h("li", {}, renderMark(words), words.label.words),
  );
  const element = h(
    "div",
    { class: "stack" },
    renderHeading(
      "Which fault breaks which strategy",
      "Each row is a strategy, and each column is a lesson. Each verdict comes from a run on real processes. Open a cell to watch that lesson.",
    ),
    h("div", { class: "toolbar centred" }, ignoreRepeatedClicks(button), progress, tally),
    errors,
    readErrors,
    renderUnavailable(listUnavailable(strategies)),
    h("div", { class: "card stack" }, h("ul", { class: "legend" }, legend), renderScroller("Matrix", table)),
  );
  return { element, show, hide: () => polling.abort() };
}
