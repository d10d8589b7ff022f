// Multiple selection in the grid. The targets of a decision are the selected cards, or the card
// under the cursor if none is selected.

import { $, createButton, createElement } from "shared/dom.js";
import { formatCount, formatNumber } from "shared/format.js";
import { isLargeViewOpen } from "shared/large-view.js";
import { bindShortcut } from "shared/shortcuts.js";
import { grid } from "review/state.js";
import { showStatus } from "review/status.js";

const selectedIds = new Set();

/** Return the selected cards. There are none in the large view, which decides only the file it shows. */
export const getSelectedCards = () => (isLargeViewOpen() ? [] : grid.cards.filter((card) => selectedIds.has(card.id)));

/** Return the cards that the next decision applies to. */
export function getTargets() {
  const selectedCards = getSelectedCards();
  if (selectedCards.length) return selectedCards;
  return grid.currentCard ? [grid.currentCard] : [];
}

/** Return whether at least one target is on screen. */
export const isTargetVisible = () => isLargeViewOpen() || getTargets().some((card) => isInViewport(grid.getTile(card)));

/** Scroll the first target into view. */
export const scrollToTarget = () => grid.getTile(getTargets()[0]).scrollIntoView({ block: "nearest" });

// In a search, only the hits.
const getSelectableCards = () => (grid.hitCount == null ? grid.cards : grid.cards.filter((card) => card.hit));

function selectAll() {
  const count = getSelectableCards().length;
  const total = grid.hitCount ?? grid.total;
  selectCards(getSelectableCards());
  const noun = grid.hitCount == null ? "file" : "hit";
  showStatus(count < total
    ? `Selected the ${formatNumber(count)} loaded of ${formatCount(total, noun)}.`
    : `Selected ${formatCount(count, noun)}.`);
}

// True if the visible part of `tile` is at least half of its height, or half of the viewport's.
function isInViewport(tile) {
  const [tileRect, viewport] = [tile, $("main")].map((element) => element.getBoundingClientRect());
  const visibleHeight = Math.min(tileRect.bottom, viewport.bottom) - Math.max(tileRect.top, viewport.top);
  return visibleHeight >= Math.min(tileRect.height, viewport.height) / 2;
}

/** Remove `cards` from the selection. */
export function deselectCards(cards) {
  for (const card of cards) selectedIds.delete(card.id);
  grid.notifyChange();
}

/** Create the button that selects all loaded cards, or clears the selection if there is one. */
export function createSelectionButton() {
  const button = createButton("", () => (selectedIds.size ? clearSelection() : selectAll()), { id: "selection" });
  grid.addEventListener("change", () => {
    const count = getSelectableCards().length;
    const selectText = `Select these ${grid.hitCount == null ? formatNumber(count) : formatCount(count, "hit")}`;
    button.hidden = isLargeViewOpen() || !(count || selectedIds.size);
    button.textContent = selectedIds.size ? `Unselect ${formatCount(selectedIds.size, "file")}` : selectText;
  });
  return button;
}

/** Register the listeners and shortcuts that change the selection. */
export function setUpSelection() {
  grid.element.ariaMultiSelectable = true;
  grid.addEventListener("change", renderCheckmarks);
  grid.addEventListener("selectrange", ({ detail: previousIndex }) =>
    selectCards(grid.cards.slice(Math.min(previousIndex, grid.cursor), Math.max(previousIndex, grid.cursor) + 1)));
  grid.element.addEventListener("click", handleTileClick, { capture: true });
  grid.addEventListener("replace", clearSelection);
  const isEnabled = () => !isLargeViewOpen() && grid.currentCard != null;
  bindShortcut(["X"], "Select this file. Shift and an arrow select a range", () => toggleCard(grid.currentCard), { isEnabled });
  bindShortcut(["Ctrl+A"], "Select all loaded files. In a search, only the hits", selectAll, { isEnabled });
  bindShortcut(["Escape"], "Clear the selection", clearSelection, { isEnabled });
}

// With no selection, an unmodified click on an image propagates, and opens the large view.
function handleTileClick(event) {
  const tile = event.target.closest(".tile");
  const isSelecting = event.target.closest(".checkmark, figcaption") || event.ctrlKey || event.metaKey || event.shiftKey;
  if (!tile || !(isSelecting || selectedIds.size)) return;
  event.stopImmediatePropagation();
  const index = grid.findIndex(tile.dataset.id);
  if (!event.shiftKey) toggleCard(grid.cards[index]);
  grid.setCursor(index, { selectRange: event.shiftKey });
}

function clearSelection() {
  selectedIds.clear();
  grid.notifyChange();
}

function selectCards(cards) {
  for (const card of cards) selectedIds.add(card.id);
  grid.notifyChange();
}

function toggleCard({ id }) {
  if (!selectedIds.delete(id)) selectedIds.add(id);
  grid.notifyChange();
}

function renderCheckmarks() {
  for (const tile of grid.tiles) {
    if (tile.ariaSelected == null) tile.prepend(createElement("span", { className: "checkmark", ariaHidden: true, title: "Select" }));
    tile.ariaSelected = selectedIds.has(tile.dataset.id);
  }
}
