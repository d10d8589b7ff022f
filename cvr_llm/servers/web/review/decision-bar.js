// The buttons and shortcuts that make a decision: accept, choose a label, or reject all labels.

import { renderProbabilityBar } from "shared/card.js";
import { createButton, createElement, pageData, setChildren } from "shared/dom.js";
import { isLargeViewOpen } from "shared/large-view.js";
import { bindShortcut } from "shared/shortcuts.js";
import { acceptPredictions, applyLabel, describeFiles, rejectAllLabels } from "review/decisions.js";
import { pickLabel } from "review/label-picker.js";
import { getSelectedCards, getTargets, isTargetVisible, scrollToTarget } from "review/selection.js";
import { getLabels, grid } from "review/state.js";

const DIGITS = [..."123456789"];
let digitOrder = { id: null, labels: [] };

/** Render a button for each of the most probable labels of `card`, with its digit shortcut. */
export function renderLabelButtons(card) {
  const buttons = getCandidates(card).map((candidate, index) => {
    const { label } = candidate;
    const ariaPressed = pageData.tags ? getTagState(label) : null;
    const button = createButton(null, () => applyLabel(label, { isToggle: true }), { key: DIGITS[index], ariaPressed });
    // The probabilities are those of the file under the cursor, which may not be selected.
    return renderProbabilityBar(button, getSelectedCards().length ? { label } : candidate);
  });
  return createElement("div", { className: "ranking" }, buttons);
}

/** Create the footer's row of decision buttons, and bind their shortcuts. */
export function createDecisionBar() {
  const pickText = pageData.tags ? "Another tag…" : "Another label…";
  const rejectText = pageData.tags ? "No tags" : "None of these";
  const topLabels = createElement("div", { id: "top-labels" });
  const targetName = createElement("b", { id: "target" });
  const decisionBar = createElement("div", { id: "decisions", className: "row" },
    targetName,
    createButton("Accept", acceptPredictions, { key: "A", className: "primary" }),
    createButton(pickText, pickAndApplyLabel, { key: "L" }),
    createButton(rejectText, rejectAllLabels, { key: "N" }),
    topLabels);

  grid.addEventListener("change", () => {
    decisionBar.hidden = !grid.currentCard;
    targetName.textContent = targetName.title = describeTarget();
    setChildren(topLabels, grid.currentCard && !isLargeViewOpen() && renderLabelButtons(grid.currentCard));
  });

  const isEnabled = () => grid.currentCard != null;
  bindShortcut(["A"], pageData.tags ? "Accept the tags" : "Accept the label", acceptPredictions, { isEnabled });
  bindShortcut(DIGITS, pageData.tags ? "Toggle that tag" : "Apply that label", (digit) => {
    const candidate = getCandidates(grid.currentCard)[digit - 1];
    if (candidate) applyLabel(candidate.label, { isToggle: true });
  }, { isEnabled });
  bindShortcut(["L"], "Type a label, existing or new", pickAndApplyLabel, { isEnabled });
  bindShortcut(["N"], rejectText, rejectAllLabels, { isEnabled });
  return decisionBar;
}

async function pickAndApplyLabel() {
  if (!isTargetVisible()) scrollToTarget();  // The dialog must open, or typing would trigger shortcuts.
  const choice = await pickLabel(() => `${pageData.tags ? "Add a tag to" : "Choose a label for"} ${describeTarget()}`);
  if (choice) await applyLabel(choice.label, { isNew: choice.isNew });
}

const describeTarget = () => `${describeFiles(getTargets())}${getSelectedCards().length ? " (selected)" : ""}`;

// Whether all, some or none of the targets have `tag`, as a value of `aria-pressed`.
function getTagState(tag) {
  const count = getTargets().filter((card) => card.tags.includes(tag)).length;
  return count === 0 ? "false" : count === getTargets().length ? "true" : "mixed";
}

// The labels in digit order. A file's tags keep their digits while the cursor stays on it.
function getCandidates(card) {
  if (!pageData.tags) return card.top;
  if (digitOrder.id !== card.id) digitOrder = { id: card.id, labels: card.top.map(({ label }) => label) };
  const currentLabels = new Set([...getLabels(), ...card.top.map(({ label }) => label)]);
  digitOrder.labels = [...new Set([...digitOrder.labels, ...card.tags])].filter((label) => currentLabels.has(label));
  return digitOrder.labels.map((label) => card.top.find((entry) => entry.label === label) ?? { label });
}
