// A report of files: a grid, and a sidebar with label counts, per-class recall and confusions.

import { isFailed, isIncorrect, renderDetails } from "shared/card.js";
import { createElement, pageData } from "shared/dom.js";
import { formatNumber } from "shared/format.js";
import { setUpGallery } from "shared/gallery.js";
import { Grid } from "shared/grid.js";
import { renderFilterList, showSidebar } from "shared/sidebar.js";
import { addUrlListener } from "shared/url-state.js";
import { getDocument } from "report/documents.js";
import { applyFilters, filterByMethod, getFilterLabels } from "report/filters.js";

/** @param {object[]} files - Serialized `FileCard` objects. Their ids are their 1-based indices. */
export function setUpFileReport(files) {
  const cards = files.map((card, index) => ({
    ...card,
    id: `${index + 1}`,
    picture: pageData.pictures[card.picture],
    document: getDocument(card.document),
  }));
  let visibleCards = [];
  addUrlListener((filtersChanged) => {
    if (!filtersChanged) return;
    visibleCards = applyFilters(cards);
    showSidebar(renderSidebarSections(filterByMethod(cards)));
  });
  setUpGallery(new Grid(), {
    loadCards: (limit) => ({ total: visibleCards.length, files: visibleCards.slice(0, limit) }),
    findCard: (id) => cards[id - 1],
    renderDetails,
  });
}

function renderSidebarSections(cards) {
  if (cards.every((card) => card.rank != null)) return [];
  const failedCount = cards.filter(isFailed).length;
  const filesSection = renderFilterList("Files", [
    { text: "All", count: formatNumber(cards.length), filter: {} },
    ...(failedCount ? [{ text: "Failed", count: formatNumber(failedCount), filter: { failed: "1" } }] : []),
  ]);
  if (cards.every((card) => card.truth == null)) return [filesSection, renderFilterList("Labels", buildLabelEntries(cards))];
  const cardsByTruth = groupCards(cards, (card) => [card.truth]);
  return [
    filesSection,
    cards.some(isIncorrect) && renderFilterList("Confusions", buildConfusionEntries(cardsByTruth), 8),
    renderFilterList("Correct, by true label", buildRecallEntries(cardsByTruth), 12),
    renderFilterList("Predicted labels", buildLabelEntries(cards)),
  ];
}

function buildLabelEntries(cards) {
  const cardsByLabel = groupCards(cards, getFilterLabels);
  return [...cardsByLabel].map(([label, group]) => ({ text: label, count: formatNumber(group.length), filter: { label } }));
}

// Lowest recall first.
function buildRecallEntries(cardsByTruth) {
  const entries = [...cardsByTruth].map(([truth, cards]) => {
    const correctCount = cards.filter((card) => !isIncorrect(card)).length;
    return {
      text: truth,
      count: `${formatNumber(correctCount)} of ${formatNumber(cards.length)}`,
      filter: { truth },
      recall: correctCount / cards.length,
    };
  });
  return entries.sort((a, b) => a.recall - b.recall);
}

// The non-empty off-diagonal cells of the confusion matrix, largest first.
function buildConfusionEntries(cardsByTruth) {
  const entries = [...cardsByTruth].flatMap(([truth, cards]) => {
    const mistakesByLabel = groupCards(cards.filter(isIncorrect), (card) => [card.label]);
    return [...mistakesByLabel].map(([label, mistakes]) => ({
      text: [truth, createElement("i", { className: "muted" }, label == null ? " failed" : " predicted as "), label],
      count: `${formatNumber(mistakes.length)} of ${formatNumber(cards.length)}`,
      filter: label == null ? { truth, failed: "1" } : { truth, label },
      mistakeCount: mistakes.length,
    }));
  });
  return entries.sort((a, b) => b.mistakeCount - a.mistakeCount);
}

// Puts a card in the group of each of `getKeys(card)`. The groups are in natural sort order.
function groupCards(cards, getKeys) {
  const groups = new Map();
  for (const card of cards) {
    for (const key of getKeys(card)) {
      if (!groups.has(key)) groups.set(key, []);
      groups.get(key).push(card);
    }
  }
  return new Map([...groups].sort(([a], [b]) => `${a}`.localeCompare(b, undefined, { numeric: true })));
}
