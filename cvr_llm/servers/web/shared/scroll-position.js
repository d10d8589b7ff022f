// Each history entry stores its scroll position, so that Back and a reload restore it.

import { $ } from "shared/dom.js";

const SAVE_DELAY_MS = 150;  // Browsers limit the rate of history updates.

let list = null;
let isLoading = true;
let saveTimer = null;

/**
 * Start saving the position of a list: after scrolling, and before any navigation.
 * @param {object} accessors
 * @param {() => HTMLElement[]} accessors.getItems - Returns the list's elements.
 * @param {() => number} [accessors.getCursor] - Returns the index of the current element.
 */
export function trackPosition({ getItems, getCursor = () => 0 }) {
  list = { getItems, getCursor };
  $("main").addEventListener("scroll", () => {
    clearTimeout(saveTimer);
    saveTimer = setTimeout(savePosition, SAVE_DELAY_MS);
  });
  addEventListener("click", (event) => event.target.closest("a[href^='#']") && savePosition(), { capture: true });
  addEventListener("beforeunload", savePosition);
}

/** Save the position as an item index and an offset, since image heights are unknown until they load. */
export function savePosition() {
  if (isLoading) return;
  const items = list.getItems();
  const index = items.findIndex((item) => item.getBoundingClientRect().bottom > getViewportTop());
  if (index < 0) return;
  const offset = items[index].getBoundingClientRect().top - getViewportTop();
  history.replaceState({ index, offset, cursor: list.getCursor(), itemCount: items.length }, "");
}

/**
 * Stop saving the position. Call this before the list is replaced.
 * @returns {?object} The position of the current history entry, or null for a new entry.
 */
export function suspendTracking() {
  isLoading = true;
  return history.state;
}

/** Scroll to `position`, or to the top if it is null, and start saving the position again. */
export function resumeTracking(position) {
  const item = position && list.getItems()[position.index];
  $("main").scrollTo(0, 0);
  if (item) $("main").scrollTo(0, item.getBoundingClientRect().top - getViewportTop() - position.offset);
  isLoading = false;
}

const getViewportTop = () => $("main").getBoundingClientRect().top;
