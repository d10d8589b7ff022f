// The large view, a lightbox: one image with bounding boxes, or a document's pages, and a details panel.

import { createImage } from "shared/card.js";
import { $, createButton, createElement, setChildren } from "shared/dom.js";
import { bindShortcut } from "shared/shortcuts.js";
import { updateUrlState } from "shared/url-state.js";

const largeView = $("#large-view");
const imagePane = $("#image-pane");
let currentSlideId = null;

/** @returns {boolean} Whether the large view is visible. */
export const isLargeViewOpen = () => !largeView.hidden;

/**
 * Create the toolbar, and register the shortcuts.
 * @param {(offset: number) => void} navigate - Called with -1 for the previous image, 1 for the next.
 */
export function setUpLargeView(navigate) {
  const closeView = () => updateUrlState({ large: null });
  function scrollByPage(key) {
    const pageHeight = imagePane.scrollHeight / imagePane.children.length;
    imagePane.scrollBy(0, key === "PageUp" ? -pageHeight : pageHeight);
  }
  setChildren($("#toolbar"),
    createButton("←", () => navigate(-1), { ariaLabel: "Previous" }),
    createButton("→", () => navigate(1), { ariaLabel: "Next" }),
    createButton("Close", closeView, { key: "Esc" }));
  imagePane.onclick = (event) => event.target.closest(".image-frame") && toggleZoom(event);
  const isEnabled = isLargeViewOpen;
  bindShortcut(["ArrowLeft", "ArrowRight"], "Large view: the previous or next image",
    (key) => navigate(key === "ArrowLeft" ? -1 : 1), { isEnabled, allowRepeat: true });
  bindShortcut(["PageUp", "PageDown"], "Large view: scroll a document's pages", scrollByPage, { isEnabled, allowRepeat: true });
  bindShortcut(["Z"], "Large view: zoom", () => toggleZoom(), { isEnabled });
  bindShortcut(["Escape", "Space"], "Large view: close", closeView, { isEnabled });
}

/**
 * Open the large view. The zoom and the scroll position are kept if the slide's `id` is unchanged.
 * @param {object} slide - An image (`src`, `name`, `boxes`) or `pages`, and an optional `notice`.
 * @param {Array} details - The content of the details panel.
 */
export function showLargeView({ id, src, name, boxes = [], pages = [], notice }, details) {
  if (id !== currentSlideId) {
    currentSlideId = id;
    imagePane.classList.remove("zoomed");
    setChildren(imagePane, pages.length ? pages.map(renderPage) : renderImageFrame(src, name, boxes));
    imagePane.scrollTo(0, 0);
  }
  setLargeViewOpen(true);
  setChildren($("#details"), details, notice && createElement("div", { className: "warning" }, notice));
  if (!document.activeElement.closest("#large-view, header, footer, dialog")) largeView.focus();
}

/** Show or hide the large view. While it is open, the content behind it is inert. */
export function setLargeViewOpen(isOpen) {
  if (!isOpen) currentSlideId = null;
  largeView.hidden = !isOpen;
  $("main").inert = $("nav").inert = isOpen;
}

/**
 * Render an image with bounding boxes.
 * @param {?string} src
 * @param {string} altText
 * @param {number[][]} boxes - Each is [left, top, right, bottom], in fractions of the image.
 */
export function renderImageFrame(src, altText, boxes) {
  const renderBox = ([left, top, right, bottom]) =>
    createElement("span", { style: `inset: ${100 * top}% ${100 - 100 * right}% ${100 - 100 * bottom}% ${100 * left}%` });
  const image = createImage(src, altText);
  image.loading = "eager";  // Its size must be known before a scroll position is restored.
  const frame = createElement("div", { className: "image-frame" }, image, boxes.map(renderBox));
  image.onload = () => frame.style.setProperty("--aspect-ratio", image.naturalWidth / image.naturalHeight);
  return frame;
}

const renderPage = ({ src, name }) =>
  createElement("figure", {}, createElement("figcaption", {}, name), renderImageFrame(src, name, []));

// Centers the clicked point. Without `clickEvent`, centers the image in the middle of the pane.
function toggleZoom(clickEvent) {
  const paneRect = imagePane.getBoundingClientRect();
  const frames = [...imagePane.querySelectorAll(".image-frame")];
  const isAtCenter = (frame) => frame.getBoundingClientRect().bottom > paneRect.y + paneRect.height / 2;
  const frame = clickEvent?.target.closest(".image-frame") ?? frames.find(isAtCenter) ?? frames.at(-1);
  const oldRect = frame.getBoundingClientRect();
  const xFraction = clickEvent ? (clickEvent.clientX - oldRect.x) / oldRect.width : 0.5;
  const yFraction = clickEvent ? (clickEvent.clientY - oldRect.y) / oldRect.height : 0.5;
  imagePane.classList.toggle("zoomed");
  const newRect = frame.getBoundingClientRect();
  imagePane.scrollBy(
    newRect.x + xFraction * newRect.width - paneRect.x - imagePane.clientWidth / 2,
    newRect.y + yFraction * newRect.height - paneRect.y - imagePane.clientHeight / 2);
  imagePane.tabIndex = -1;
  imagePane.focus();
}
