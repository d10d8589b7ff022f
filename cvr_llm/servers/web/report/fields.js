// A report of extracted values: a row for each, beside the highlighted excerpt of its source.

import { $, appendPaginated, createButton, createElement, pageData, setChildren } from "shared/dom.js";
import { formatCount, formatNumber } from "shared/format.js";
import { isLargeViewOpen, renderImageFrame, setLargeViewOpen, setUpLargeView, showLargeView } from "shared/large-view.js";
import { addUrlListener, getUrlState, updateUrlState } from "shared/url-state.js";
import { renderFilterList, setUpSidebar, showSidebar } from "shared/sidebar.js";
import { formatConfidence, formatLocation } from "report/evidence.js";
import { applyFilters, filterByMethod } from "report/filters.js";

const PAGE_SIZE = 50;

/** @param {object[]} fields - From `serialize_field_cards` in sources.py. */
export function setUpFieldReport(fields) {
  const cards = fields.map((card, index) => ({ ...card, id: `${index + 1}`, label: card.field }));
  let visibleCards = [];
  let currentCard = null;

  addUrlListener((filtersChanged) => {
    if (filtersChanged) {
      visibleCards = applyFilters(cards);
      showSidebar(renderSidebar(filterByMethod(cards)));
      setChildren($("#items"), visibleCards.length
        ? appendPaginated(createElement("div"), visibleCards, renderRow, PAGE_SIZE)
        : createElement("p", { className: "empty" }, "No values here."));
      $("main").scrollTo(0, 0);
    }
    const closedCard = isLargeViewOpen() && !filtersChanged && currentCard;
    currentCard = visibleCards.find(({ id }) => id === getUrlState().large);
    if (currentCard) return showLargeView(createSlide(currentCard), renderValue(currentCard));
    setLargeViewOpen(false);
    if (!closedCard) return;
    while (!document.getElementById(closedCard.id) && $("#items .list-action")) $("#items .list-action").click();
    document.getElementById(closedCard.id)?.focus();
  });
  setUpSidebar();
  setUpLargeView((offset) => {
    const nextCard = visibleCards[visibleCards.indexOf(currentCard) + offset] ?? currentCard;
    updateUrlState({ large: nextCard.id }, { replace: true });
  });
}

function renderSidebar(cards) {
  const createEntry = (text, group, filter) => ({ text, count: formatNumber(group.length), filter });
  const cardsByField = Map.groupBy(cards.filter((card) => !card.error), (card) => card.field);
  const failedCards = cards.filter((card) => card.error);
  return renderFilterList(`Values in ${formatCount(new Set(cards.map((card) => card.name)).size, "file")}`, [
    createEntry("All", cards, {}),
    ...(failedCards.length ? [createEntry("Failed", failedCards, { failed: "1" })] : []),
    ...[...cardsByField].map(([label, group]) => createEntry(label, group, { label })),
  ]);
}

function createSlide({ id, name, picture, excerpt, excerptBox, citation, error }) {
  if (picture != null) return { id, name, src: pageData.pictures[picture], boxes: citation?.box ? [citation.box] : [] };
  const notice = error ? null : "This report has whole pages only for its least confident values. Open the file for this one.";
  return { id, name, src: pageData.pictures[excerpt], boxes: excerptBox ? [excerptBox] : [], notice };
}

function renderRow(card) {
  const source = card.excerpt != null
    ? renderImageFrame(pageData.pictures[card.excerpt], card.citation.text ?? "Source", [card.excerptBox])
    : card.picture != null && `Show page ${card.citation?.page ?? 1}`;
  const openPage = () => updateUrlState({ large: card.id });
  return createElement("article", { className: "field-row" },
    createElement("div", {}, renderValue(card)),
    source
      ? createButton(source, openPage, { id: card.id, className: card.excerpt != null ? "thumbnail" : "" })
      : !card.error && createElement("p", { id: card.id, tabIndex: -1, className: "muted" }, "Its image is not in this report. Open the file."));
}

function renderValue(card) {
  const createLine = (className, ...content) => createElement("p", { className }, content);
  const location = createLine("muted", [card.name, card.citation && formatLocation(card.citation)].filter(Boolean).join(", "));
  if (card.error) return [createLine("bad", `✗ ${card.error}`), location];
  const [symbol, className] = card.correct == null ? ["", ""] : card.correct ? ["✓ ", "good"] : ["✗ ", "bad"];
  const printedText = card.citation?.text;
  return [
    createLine("row muted", card.key,
      createElement("span", { className: `number ${card.unsure ? "warning" : ""}` },
        card.unsure && "? ", formatConfidence(card) || "not measured")),
    createElement("h2", { className }, symbol, card.answer ?? createElement("i", {}, "not found")),
    card.correct === false && createLine("", `Expected: ${card.truth}`),
    printedText && printedText !== card.answer ? createLine("", `Printed: ${printedText}`) : null,
    card.note && createLine("warning", card.note),
    location,
  ];
}
