// Render a card, which is the result for one file (`FileCard` in cards.py), as the caption of a
// tile or as the details panel of the large view.

import { createElement } from "shared/dom.js";
import { formatPercent, formatTime } from "shared/format.js";

/** Return the card's tags, or its label as an array of length 0 or 1. */
export const getCardLabels = (card) => card.tags ?? (card.label == null ? [] : [card.label]);

/** Return whether the card has a ground truth that differs from its label. */
export const isIncorrect = (card) => card.truth != null && card.label !== card.truth;

/** Return whether the card has an error, or a ground truth but no prediction. */
export const isFailed = (card) => Boolean(card.error) || (card.truth != null && card.label == null);

/** Return the card's file name without its directory. */
export const getBaseName = (card) => card.name.split(/[\\/]/).pop();

/**
 * Create a lazily loaded image. If it fails to load, a placeholder replaces it, and the window
 * receives an "imageerror" event with `{ src, placeholder }`.
 * @param {?string} src - Without it, the result is the placeholder.
 * @param {string} [alt]
 */
export function createImage(src, alt = "") {
  const createPlaceholder = () => createElement("div", { className: "placeholder" }, "No image");
  if (!src) return createPlaceholder();
  const image = createElement("img", { loading: "lazy", decoding: "async", draggable: false, alt, src });
  image.onerror = () => {
    const placeholder = createPlaceholder();
    image.replaceWith(placeholder);
    dispatchEvent(new CustomEvent("imageerror", { detail: { src, placeholder } }));
  };
  return image;
}

/** Return the three rows of a tile's caption: prediction, file name and status. */
export function renderCaption(card) {
  return [
    createElement("div", {},
      createElement("span", {}, createElement("b", {}, formatHeading(card))),
      createElement("span", { className: "number" }, formatScore(card))),
    createElement("div", {}, createElement("span", { className: "muted" }, getBaseName(card))),
    createElement("div", {}, renderTimeRange(card), renderStatus(card), renderNote(card)),
  ];
}

/**
 * Return the elements of the details panel.
 * @param {object} card
 * @param {HTMLElement} [topLabels] - By default, a read-only list of the most probable labels.
 */
export function renderDetails(card, topLabels = renderTopLabels(card)) {
  return [
    createElement("h2", {}, formatHeading(card), " ", createElement("span", { className: "muted" }, formatScore(card))),
    renderStatus(card),
    topLabels,
    createElement("p", { className: "muted" }, card.name, " ", renderTimeRange(card)),
  ];
}

/**
 * Show a label in `element`, whose background becomes a bar of width `confidence`.
 * @param {HTMLElement} element
 * @param {{label: string, confidence?: number}} prediction
 * @returns {HTMLElement} `element`.
 */
export function renderProbabilityBar(element, { label, confidence }) {
  element.style.setProperty("--probability", formatPercent(confidence ?? 0));
  element.append(
    createElement("span", {}, label),
    createElement("span", { className: "number" }, formatPercent(confidence)));
  return element;
}

function renderTopLabels(card) {
  const bars = card.top.map((prediction) => renderProbabilityBar(createElement("div"), prediction));
  return createElement("div", { className: "ranking" }, bars);
}

function formatHeading(card) {
  if (card.rank != null) return `Match ${card.rank}`;
  return getCardLabels(card).map((label) => formatLabel(card, label)).join(", ") || getFallbackHeading(card);
}

const getFallbackHeading = (card) => (card.error ? "Failed" : card.tags ? "No tags" : "No prediction");

// Each tag has a separate probability. The card's `confidence` is only a sort key for tags.
function formatLabel(card, label) {
  const confidence = card.tags && !card.decided ? card.top.find((entry) => entry.label === label)?.confidence : null;
  return confidence == null ? label : `${label} ${formatPercent(confidence)}`;
}

function formatScore(card) {
  if (card.decided || card.tags) return "";
  return formatPercent(card.score ?? card.confidence);
}

function renderNote(card) {
  const pageCount = card.document?.pages.length;
  const text = card.hit === "name" ? "name matches" : pageCount && !card.document.notice ? `${pageCount} pages` : null;
  return text && createElement("span", { className: "muted" }, text);
}

function renderTimeRange({ start, end }) {
  if (start == null) return null;
  const distinctTimes = new Set([start, end ?? start].map(formatTime));
  return createElement("span", { className: "time-range" }, [...distinctTimes].join("-"));
}

// Each status has a symbol and text, so that it does not depend on color.
function renderStatus(card) {
  const createBadge = (className, text) => createElement("span", { className }, text);
  if (card.error) return createBadge("bad", `✗ ${card.error}`);
  if (isIncorrect(card)) return createBadge("bad", `✗ is ${card.truth}`);
  if (card.truth != null) return createBadge("good", "✓ correct");
  if (card.decided) return createBadge("good", "✓ decided");
  return card.unsure ? createBadge("warning", "? unsure") : null;
}
