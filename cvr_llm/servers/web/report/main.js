// Entry point of a report: a read-only page that embeds all its data.

import { createCheckbox, createSearchBox, createSelect } from "shared/controls.js";
import { $, pageData, setChildren } from "shared/dom.js";
import { createHelpButton } from "shared/shortcuts.js";
import { addUrlListener, notifyUrlListeners } from "shared/url-state.js";
import { setUpFieldReport } from "report/fields.js";
import { setUpFileReport } from "report/files.js";
import { getSelectedMethod, hasActiveFilter, isMistake, methodOptions, orderOptions } from "report/filters.js";
import { renderMetrics } from "report/metrics.js";
import { setUpQuestionReport } from "report/questions.js";

const cards = [...pageData.files, ...pageData.questions, ...pageData.fields];
const hasTruth = cards.some((card) => card.truth != null);
const isSearchResult = cards.some((card) => card.rank != null);

if (pageData.questions.length) setUpQuestionReport(pageData.questions);
else if (pageData.fields.length) setUpFieldReport(pageData.fields);
else setUpFileReport(pageData.files);

setChildren($("#controls"),
  cards.length > 1 && [
    (hasTruth || cards.some(isMistake)) && createCheckbox("mistakes", hasTruth ? "Mistakes only" : cards.some((card) => card.unsure) ? "Unsure and failed only" : "Failed only"),
    methodOptions.size > 1 && createSelect("method", "Method", methodOptions),
    !isSearchResult && createSelect("order", "Order", orderOptions),
    createSearchBox("Search", { isIncremental: true }),
  ],
  createHelpButton());

// The metrics are hidden while a filter is active.
addUrlListener((filtersChanged) => {
  if (!filtersChanged || !pageData.metrics) return;
  setChildren($("#overview"), !hasActiveFilter() && renderMetrics(pageData.metrics, getSelectedMethod()));
});
notifyUrlListeners();
$("main").focus();
