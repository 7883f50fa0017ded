// Draws the file that `bench --report` writes. It is joined into one script with the modules that it
// imports, so their top-level names must differ.

import { setChildren, renderHeading } from "./ui/dom.js";
import { renderAuditTable, renderCaveats, renderCharts } from "./ui/results.js";
import { renderSettingsPanel } from "./ui/settings.js";

/** @type {BenchReport} */
const report = JSON.parse(document.getElementById("report")?.textContent ?? "");

setChildren(
  document.getElementsByTagName("main")[0],
  renderHeading(report.headline, report.conditions),
  renderCaveats(report),
  report.runs.length > 0 && [renderCharts(report), renderAuditTable(report)],
  renderSettingsPanel(report),
);
