// The lessons: choose a fault and a strategy, and the server plays them on real processes.

import { postJson } from "../api.js";
import { replaceHash } from "../history.js";
import { renderField, setChildren, h, renderSelect, setAttributes } from "../ui/dom.js";
import { renderError, renderWaiting } from "../ui/notice.js";
import { buildLessonLink, formatSubject, findStrategy } from "../ui/subject.js";
import { createPlayer } from "./player.js";

/** @type {Record<string, number>} */
const ARROWS = { ArrowLeft: -1, ArrowRight: 1 };

/** The switch between the strategy that breaks and the one that fixes it. @param {Lesson} lesson @param {Subject} subject */
function renderFixSwitch(lesson, subject) {
  if (lesson.plays.length < 2) return null;
  const sides = lesson.plays.map((side, index) => {
    const link = {
      href: buildLessonLink(lesson, side),
      "aria-current": formatSubject(side) === formatSubject(subject) && "true",
    };
    return h(
      "a",
      { ...link, "data-key": `side-${index}` },
      h("small", {}, index ? "The fix " : "The problem "),
      formatSubject(side),
    );
  });
  return h("div", { class: "switch", role: "group", "aria-label": "The problem or the fix" }, sides);
}

/** @param {Catalog} catalog @returns {View} */
export function createLessonsView(catalog) {
  const { lessons } = catalog;
  const top = h("div", { class: "stack" });
  const stage = h("div");
  /** @type {Map<string, Play>} */
  const recordings = new Map();
  let loading = new AbortController();
  /** @type {ReturnType<typeof createPlayer> | null} */
  let activePlayer = null;
  let lesson = lessons[0];
  let subject = lessons[0].plays[0];

  function drawTop() {
    const label = (/** @type {Lesson} */ each) => `${lessons.indexOf(each) + 1}. ${each.name}`;
    const lessonMenu = renderSelect(lessons, label, lesson, (next) => location.assign(buildLessonLink(next)));
    const subjectMenu = renderSelect(lesson.subjects, formatSubject, subject, (next) =>
      location.assign(buildLessonLink(lesson, next)),
    );
    setChildren(
      top,
      h("h1", { class: "lesson-title" }, lesson.title),
      h(
        "div",
        { class: "toolbar" },
        renderField("Lesson", setAttributes(lessonMenu, { "data-key": "lesson" })),
        renderField("Strategy", setAttributes(subjectMenu, { "data-key": "strategy" })),
        renderFixSwitch(lesson, subject),
      ),
    );
  }

  /** @param {Play} play */
  function renderNextLink(play) {
    const fix = lesson.plays[1];
    const next = lessons[lessons.indexOf(lesson) + 1];
    /** @param {string} href @param {string} text */
    const link = (href, text) => h("a", { class: "button primary", href }, text);
    if (play.label.tone === "bad" && fix)
      return link(buildLessonLink(lesson, fix), `Play it with ${formatSubject(fix)}`);
    return next
      ? link(buildLessonLink(next), `Next: ${next.name}`)
      : link("#scheduler", "Now be the scheduler");
  }

  function stopPlayback() {
    loading.abort();
    activePlayer?.stop();
    activePlayer = null;
  }

  async function loadPlay() {
    stopPlayback();
    const { signal } = (loading = new AbortController());
    const key = buildLessonLink(lesson, subject);
    setChildren(stage, renderWaiting(`Running this lesson on real instances of ${formatSubject(subject)}…`));
    try {
      /** @type {Play} */
      const play =
        recordings.get(key) ?? (await postJson("play", { lesson: lesson.name, ...subject }, signal));
      recordings.set(key, play);
      activePlayer = createPlayer(play, lesson, findStrategy(catalog, subject), renderNextLink(play));
      setChildren(stage, activePlayer.element);
      activePlayer.step(0);
    } catch (error) {
      if (!signal.aborted)
        setChildren(stage, renderError(`${formatSubject(subject)} could not be played`, error, loadPlay));
    }
  }

  addEventListener("keydown", (event) => {
    const isHandledByTarget = event.target instanceof Element && event.target.matches("input, .scroller");
    if (!(event.key in ARROWS) || isHandledByTarget || event.altKey || event.metaKey || element.hidden)
      return;
    // In a menu these keys would choose another lesson. Up and Down still do.
    event.preventDefault();
    activePlayer?.step(ARROWS[event.key]);
  });

  /** Plays what the URL hash selects. A hash that names no lesson keeps the last one. @param {string[]} segments */
  function show([name, ...subjectSegments]) {
    const named = name ? lessons.find((each) => each.name === name) : lesson;
    if (!named)
      return showNotFound(
        `There is no lesson called ${name}`,
        lessons.map((each) => [each.name, buildLessonLink(each)]),
      );
    const requestedHash = ["#lessons", name, ...subjectSegments].join("/");
    const defaultSubject = name ? named.plays[0] : subject;
    const selected = subjectSegments.length
      ? named.subjects.find((each) => buildLessonLink(named, each) === requestedHash)
      : defaultSubject;
    if (!selected) {
      const links = named.subjects.map((each) => [formatSubject(each), buildLessonLink(named, each)]);
      return showNotFound(`The lesson ${name} has no strategy ${subjectSegments.join("/")}`, links);
    }
    [lesson, subject] = [named, selected];
    replaceHash(buildLessonLink(lesson, subject));
    drawTop();
    loadPlay();
  }

  /** @param {string} title @param {string[][]} choices Each one's name and address. */
  function showNotFound(title, choices) {
    stopPlayback();
    const links = choices.map(([name, href]) => h("li", {}, h("a", { class: "name", href }, name)));
    setChildren(top, renderError(title, "choose one of these"));
    setChildren(stage, h("ul", { class: "choices" }, links));
  }

  const element = h("div", { class: "stack" }, top, stage);
  return { element, show, hide: stopPlayback, getHash: () => buildLessonLink(lesson, subject) };
}
