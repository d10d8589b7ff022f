// The filters and the open image are stored only in the URL fragment, so Back, a reload and a link
// all restore them. The parameter `large` is the id of the item that the large view shows.

import { savePosition } from "shared/scroll-position.js";

const listeners = [];
let previousFilters = null;

/** @returns {Record<string, string>} The parameters of the URL fragment. */
export const getUrlState = () => Object.fromEntries(new URLSearchParams(location.hash.slice(1)));

/**
 * Build a fragment from the current state.
 * @param {object} changes - Parameters to set. A falsy value removes its parameter.
 * @returns {string}
 */
export function buildFragment(changes) {
  const entries = Object.entries({ ...getUrlState(), ...changes }).filter(([, value]) => value);
  return `#${new URLSearchParams(entries.sort())}`;
}

/**
 * Apply `changes` to the URL fragment, and notify the listeners.
 * @param {object} changes - See `buildFragment`.
 * @param {{replace?: boolean}} [options] - With `replace`, no history entry is added.
 */
export function updateUrlState(changes, { replace = false } = {}) {
  if (!replace) savePosition();
  const hasSameFilters = buildFragment({ ...changes, large: null }) === buildFragment({ large: null });
  const position = hasSameFilters ? history.state : null;
  history[replace ? "replaceState" : "pushState"](position, "", buildFragment(changes));
  notifyUrlListeners();
}

/**
 * Call `listener` after every change of the URL fragment.
 * @param {(filtersChanged: boolean) => void} listener - The argument is false if only `large` changed.
 */
export const addUrlListener = (listener) => listeners.push(listener);

/** Call every listener. A page calls this once at startup, for its first render. */
export function notifyUrlListeners() {
  const filters = buildFragment({ large: null });
  const filtersChanged = filters !== previousFilters;
  previousFilters = filters;
  for (const listener of listeners) listener(filtersChanged);
}

addEventListener("hashchange", notifyUrlListeners);
