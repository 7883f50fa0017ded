// The page: its tabs, and which view the URL hash selects.

import { HttpError, getJson } from "./api.js";
import { watchHash } from "./history.js";
import { setChildren, h, setAttributes } from "./ui/dom.js";
import { renderError, renderWaiting } from "./ui/notice.js";
import { createGameView } from "./views/game.js";
import { renderInstanceView } from "./views/instance.js";
import { createLessonsView } from "./views/lessons.js";
import { createMatrixView } from "./views/matrix.js";
import { createRaceView } from "./views/race.js";

const [main, nav] = ["main", "nav"].map((tag) => document.getElementsByTagName(tag)[0]);

/** Views stay alive while hidden, so a race or a game continues behind another tab. @param {Catalog} catalog */
function showTabs(catalog) {
  /** @type {{name: string, title: string, view: View}[]} */
  const tabs = [
    { name: "race", title: "Race", view: createRaceView(catalog) },
    { name: "lessons", title: "Lessons", view: createLessonsView(catalog) },
    { name: "scheduler", title: "Be the scheduler", view: createGameView(catalog) },
    { name: "matrix", title: "Matrix", view: createMatrixView(catalog) },
  ];
  const links = tabs.map(({ title }) => h("a", {}, title));
  setChildren(nav, links);
  const errors = h("div");
  setChildren(main, errors, ...tabs.map(({ view }) => view.element));

  watchHash(([name = tabs[0].name, ...segments]) => {
    const current = tabs.find((tab) => tab.name === name);
    for (const [index, tab] of tabs.entries()) {
      tab.view.element.hidden = tab !== current;
      setAttributes(links[index], { "aria-current": tab === current && "page" });
      if (tab !== current) tab.view.hide?.();
    }
    setChildren(
      errors,
      !current && renderError(`There is no view called ${name}`, "choose one of the tabs above"),
    );
    document.title = current ? `${current.title} · stocklock` : "stocklock";
    current?.view.show?.(segments);
    for (const [index, { name, view }] of tabs.entries()) links[index].href = view.getHash?.() ?? `#${name}`;
  });
}

async function startApp() {
  setChildren(main, renderWaiting("Loading…"));
  try {
    showTabs(await getJson("/page/api/catalog"));
  } catch (error) {
    const isStandaloneInstance = error instanceof HttpError && error.status === 404;
    setChildren(
      main,
      isStandaloneInstance
        ? await renderInstanceView()
        : renderError("The page could not start", error, startApp),
    );
  }
}

startApp();
