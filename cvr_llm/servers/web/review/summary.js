// Render the review's summary: the counts in the header and the sidebar, and notices above the grid.

import { $, createButton, createElement, setChildren } from "shared/dom.js";
import { formatCount, formatNumber } from "shared/format.js";
import { renderFilterList, showSidebar } from "shared/sidebar.js";
import { addLabel, showAddLabelDialog, showLabelEditor } from "review/label-editor.js";
import { reviewState } from "review/state.js";

const addButton = createButton("Add a label", showAddLabelDialog, { key: "+", className: "list-action" });
const editButton = createButton("Rename or remove…", showLabelEditor, { className: "list-action" });
let renderedNoticesKey = null;

/** Update the file counts in the header and in the sidebar. */
export function renderCounts() {
  if (!reviewState.counts) return;
  const { files: fileCount, decided: decidedCount, unsure: unsureCount, by_label: labelCounts } = reviewState.counts;
  const createEntry = (text, count, filter) => ({ text, count: formatNumber(count), filter });
  const labelsSection = renderFilterList("Labels", labelCounts.map(([label, count]) => createEntry(label, count, { label })));
  labelsSection.append(addButton, editButton);
  showSidebar(
    renderFilterList("Files", [
      createEntry("All", fileCount, {}),
      createEntry("Not decided", fileCount - decidedCount, { decided: "no" }),
      createEntry("Decided", decidedCount, { decided: "yes" }),
    ]),
    labelsSection);
  const unsureNote = unsureCount ? ` · ${formatNumber(unsureCount)} unsure` : "";
  $("#count").textContent = `${formatNumber(decidedCount)} of ${formatNumber(fileCount)} decided${unsureNote}`;
}

/** List the unreadable files, and the stored decisions whose label is not in the label list. */
export function renderNotices() {
  const { failures, unlistedLabels, counts } = reviewState;
  const key = JSON.stringify([failures, unlistedLabels]);
  if (key === renderedNoticesKey) return;
  renderedNoticesKey = key;
  const failureLines = failures.map(([path, error]) => createElement("p", {}, createElement("b", {}, path), ` ${error}`));
  const summary = createElement("summary", { className: "bad" }, `✗ ${formatCount(counts.failed, "file")} cannot be read`);
  const omittedCount = counts.failed - failures.length;
  setChildren($("#overview"),
    failures.length > 0 && createElement("details", {}, summary, failureLines,
      omittedCount > 0 && createElement("p", {}, `And ${formatNumber(omittedCount)} more. An exported table lists them all.`)),
    unlistedLabels.map(([label, count]) => createElement("p", { className: "row warning" },
      `The decision on ${formatCount(count, "file")} does not apply, since “${label}” is not among the labels.`,
      createButton(`Add “${label}”`, () => addLabel(label)))));
}
