// Filter and sort a report's cards by the parameters of the URL fragment.

import { getCardLabels, isFailed, isIncorrect } from "shared/card.js";
import { getSelectedValue } from "shared/controls.js";
import { $, pageData } from "shared/dom.js";
import { formatNumber } from "shared/format.js";
import { getUrlState } from "shared/url-state.js";
import { compileQuery } from "report/search.js";

const inputOrder = ["given", pageData.questions.length ? "Input order" : "By name"];
const confidenceOrders = [["doubtful", "Least confident first"], ["sure", "Most confident first"]];
const prefersInputOrder = pageData.questions.length || pageData.files.some((card) => card.rank != null || card.start != null);
// An extracted value without a confidence is unchecked, so it comes early.
const getSortConfidence = (card) => (card.error ? -1 : (card.confidence ?? (card.field ? 0 : 1)));

/** Display text by value of the URL parameter `order`. The first is the default. */
export const orderOptions = new Map(prefersInputOrder ? [inputOrder, ...confidenceOrders] : [...confidenceOrders, inputOrder]);

/** The evaluated methods, as options for the URL parameter `method`. */
export const methodOptions = new Map(Object.keys(pageData.metrics?.methods ?? { "": {} }).map((name) => [name, name]));

/** Return the name of the selected method, or "" if the report is not an evaluation. */
export const getSelectedMethod = () => getSelectedValue("method", methodOptions);

/** Return the `cards` of the selected method. */
export const filterByMethod = (cards) => cards.filter((card) => (card.method ?? "") === getSelectedMethod());

/** Return whether any filter other than `method` is set. */
export const hasActiveFilter = () => ["label", "truth", "failed", "mistakes", "search"].some((name) => getUrlState()[name]);

/** Return the values of the `label` filter that match `card`. */
export const getFilterLabels = (card) => (isFailed(card) || getCardLabels(card).length ? getCardLabels(card) : ["No tags"]);

/** Return whether `card` passes the `mistakes` filter: it is failed, incorrect or unsure. */
export function isMistake(card) {
  if (card.error) return true;
  return card.correct != null ? !card.correct : isIncorrect(card) || card.unsure;
}

/** Return the `cards` that pass every filter, in the selected order, and show their count in the header. */
export function applyFilters(cards) {
  const { label, truth, failed, mistakes, search } = getUrlState();
  const methodCards = filterByMethod(cards);
  const matchesQuery = compileQuery(search ?? "");
  const matches = methodCards.filter((card) =>
    (!label || getFilterLabels(card).includes(label)) &&
    (!truth || card.truth === truth) &&
    (!failed || isFailed(card)) &&
    (!mistakes || isMistake(card)) &&
    matchesQuery([card.name, ...getCardLabels(card), card.truth, card.question, card.answer, card.citation?.text].join("\n")));
  $("#count").textContent = methodCards.length > 1 ? `${formatNumber(matches.length)} of ${formatNumber(methodCards.length)}` : "";
  const direction = { given: 0, doubtful: 1, sure: -1 }[getSelectedValue("order", orderOptions)];
  return matches.sort((a, b) => direction * (getSortConfidence(a) - getSortConfidence(b)));
}
