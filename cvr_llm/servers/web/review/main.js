// Entry point of the review page. The user corrects some labels, and the server updates its
// predictions for the other files by few-shot learning.

import { renderDetails } from "shared/card.js";
import { createSearchBox, createSelect, getSelectedValue } from "shared/controls.js";
import { $, createButton, pageData, setChildren } from "shared/dom.js";
import { setUpGallery } from "shared/gallery.js";
import { bindShortcut, createHelpButton } from "shared/shortcuts.js";
import { addUrlListener, getUrlState, notifyUrlListeners, updateUrlState } from "shared/url-state.js";
import { RequestError, disconnectedNotice, fetchOrThrow, getJson } from "review/api-client.js";
import { createDecisionBar, renderLabelButtons } from "review/decision-bar.js";
import { undoLastChange } from "review/decisions.js";
import { showExportDialog } from "review/export.js";
import { showAddLabelDialog } from "review/label-editor.js";
import { createSelectionButton, setUpSelection } from "review/selection.js";
import { enqueueTask, fetchCard, getLabels, grid, pollRevision, reviewState } from "review/state.js";
import { errorList, showError, showStatus, statusLine } from "review/status.js";
import { renderCounts, renderNotices } from "review/summary.js";

const MAX_RESTORED_COUNT = 2000;  // Each loaded tile is refreshed after every decision.
const ORDER_OPTIONS = new Map([
  ["teaching", "Most useful first"],
  ["confidence", "Least confident first"],
  ["surest", "Most confident first"],
  ["path", "By name"],
]);

function loadCards(limit) {
  const filters = Object.entries(getUrlState()).filter(([name]) => ["label", "search", "decided"].includes(name));
  const query = [...filters, ["order", getSelectedValue("order", ORDER_OPTIONS)], ["limit", limit]];
  return enqueueTask(() => getJson("files", query));  // Queued, so that the result includes pending decisions.
}

async function reloadList() {
  updateUrlState({ large: null }, { replace: true });
  await grid.setLoader(loadCards);
  $("main").scrollTo(0, 0);
}

// An <img> does not expose the response, so the request is repeated to read its error.
async function explainImageError({ detail: { src, placeholder } }) {
  await fetchOrThrow(src).then(
    () => placeholder.append(": the request failed. Reload the page."),
    (error) => placeholder.append(`: ${error.message}`));
}

addEventListener("imageerror", explainImageError);
addEventListener("unhandledrejection", (event) => {
  if (event.reason instanceof RequestError) event.preventDefault();
  showError(event.reason);
});

setChildren($("footer"), errorList, disconnectedNotice, createDecisionBar(), statusLine, createSelectionButton());
bindShortcut(["U", "Ctrl+Z"], "Undo the last decision", undoLastChange);
setUpSelection();
setUpGallery(grid, {
  loadCards,
  findCard: fetchCard,
  renderDetails: (card) => renderDetails(card, renderLabelButtons(card)),
  maxRestoredCount: MAX_RESTORED_COUNT,
});
bindShortcut(["R"], "Sort again, by the current predictions", reloadList);
bindShortcut(["+"], "Add a label", showAddLabelDialog);
bindShortcut(["E"], "Export", showExportDialog);

const orderSelect = createSelect("order", "Order", ORDER_OPTIONS);
const undoButton = createButton("Undo", undoLastChange, { key: "U", disabled: true });
setChildren($("#controls"),
  createSearchBox("Search by sentence", { isIncremental: false }),
  orderSelect,
  createButton("Sort again", reloadList, { key: "R" }),
  undoButton,
  createButton("Export", showExportDialog, { key: "E" }),
  createHelpButton());

reviewState.addEventListener("change", () => {
  undoButton.disabled = !reviewState.canUndo;
  undoButton.title = reviewState.canUndo ? `Undo ${reviewState.undoDescription}` : "";
  renderCounts();
  renderNotices();
  const { label } = getUrlState();
  const isRemovedLabel = label && label !== pageData.none && !getLabels().includes(label);
  if (isRemovedLabel) updateUrlState({ label: null, large: null }, { replace: true });
});
addUrlListener((filtersChanged) => {
  orderSelect.disabled = Boolean(getUrlState().search);  // A search is always sorted by relevance.
  if (filtersChanged) renderCounts();
});
notifyUrlListeners();
pollRevision();
showStatus(pageData.hasEditedLabels
  ? "The labels are as they were last edited on this page, and differ from the command's."
  : "Decide the first few, and the rest will follow. Enter opens the large view.");
$("main").focus();
