// The sidebar: lists of links, each of which sets filters in the URL fragment.

import { $, appendPaginated, createElement, setChildren } from "shared/dom.js";
import { bindShortcut } from "shared/shortcuts.js";
import { buildFragment, getUrlState } from "shared/url-state.js";

const EMPTY_FILTER = { label: null, truth: null, failed: null, decided: null };

/**
 * Render one section of the sidebar.
 * @param {string} title
 * @param {{text: any, count: string, filter: object}[]} entries - `filter` holds URL parameters.
 * @param {number} [pageSize] - It grows to include the active entry and entries that are visible now.
 */
export function renderFilterList(title, entries, pageSize = 200) {
  const urlState = getUrlState();
  const isActive = ({ filter }) => Object.keys(EMPTY_FILTER).every((name) => filter[name] === urlState[name]);
  function renderLink(entry) {
    const href = buildFragment({ ...EMPTY_FILTER, ...entry.filter, large: null });
    return createElement("a", { href, ariaCurrent: isActive(entry) },
      createElement("span", {}, entry.text),
      createElement("span", { className: "number muted" }, entry.count));
  }
  const expandedCount = getLinks().filter((link) => link.parentElement.ariaLabel === title).length;
  const initialCount = Math.max(expandedCount, pageSize + entries.findIndex(isActive) + 1);
  const section = createElement("section", { ariaLabel: title }, createElement("h2", {}, title));
  return appendPaginated(section, entries, renderLink, initialCount);
}

/** Replace the sidebar's content with `sections`, keeping the focus at the same link index. */
export function showSidebar(...sections) {
  const focusedIndex = getLinks().indexOf(document.activeElement);
  setChildren($("nav"), sections);
  getLinks()[focusedIndex]?.focus();
}

/** Register the sidebar's click handler and shortcuts. */
export function setUpSidebar() {
  $("nav").addEventListener("click", (event) => event.target.closest("a") && $("main").focus());
  bindShortcut(["[", "]"], "The previous or next filter in the sidebar", (key) => {
    const activeIndex = getLinks().findIndex((link) => link.ariaCurrent === "true");
    const nextLink = getLinks()[activeIndex + (key === "[" ? -1 : 1)];
    nextLink?.scrollIntoView({ block: "nearest" });
    nextLink?.click();
  });
}

const getLinks = () => [...document.querySelectorAll("nav a")];
