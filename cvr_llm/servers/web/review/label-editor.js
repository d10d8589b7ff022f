// Add, rename, merge and remove labels. Undo reverts each.

import { createButton, createElement, openDialog } from "shared/dom.js";
import { formatCount } from "shared/format.js";
import { postJson } from "review/api-client.js";
import { promptNewLabel } from "review/label-picker.js";
import { enqueueTask, getLabels, refreshState } from "review/state.js";
import { showStatus } from "review/status.js";

/** Prompt for a name, and add it to the label list. */
export async function showAddLabelDialog() {
  const choice = await promptNewLabel();
  if (choice) await addLabel(choice.label);
}

/** Add `name` to the label list. */
export const addLabel = (name) => editLabels("add-label", { name }, (label) => `Added “${label}”.`);

/** Open the dialog that renames or removes a label. */
export function showLabelEditor() {
  const options = getLabels().map((label) => createElement("option", { value: label }, label));
  const select = createElement("select", { ariaLabel: "Label" }, options);
  const input = createElement("input", { ariaLabel: "New name", placeholder: "New name", autocomplete: "off" });
  function renameLabel() {
    const [label, name] = [select.value, input.value];
    if (!name.trim()) return input.focus();
    dialog.close();
    return editLabels("rename-label", { label, name }, (newLabel) => `Renamed “${label}” to “${newLabel}”.`);
  }
  function removeLabel() {
    const label = select.value;
    dialog.close();
    return editLabels("remove-label", { label }, (count) =>
      `Removed “${label}”${count ? `, and the decision for it on ${formatCount(count, "file")}` : ""}.`);
  }
  input.onkeydown = (event) => {
    if (event.key !== "Enter" || event.isComposing) return;
    event.preventDefault();
    renameLabel();
  };
  const dialog = openDialog("Rename or remove a label",
    select,
    input,
    createElement("p", { className: "muted" },
      "Renaming keeps the decisions on these files, and another label's name merges the two. ",
      "Removing deletes the decisions for the label. Undo reverts either."),
    createElement("div", { className: "row" },
      createButton("Rename", renameLabel),
      createButton("Remove", removeLabel),
      createButton("Cancel", () => dialog.close())));
}

function editLabels(route, body, describeResult) {
  showStatus("Updating the labels…");
  return enqueueTask(async () => {
    const result = await postJson(route, body);
    await refreshState();
    showStatus(`✓ ${describeResult(result)}`, "good");
  });
}
