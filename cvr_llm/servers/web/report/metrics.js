// An evaluation's metrics with confidence intervals, and the significance of pairwise differences.

import { appendPaginated, createElement } from "shared/dom.js";
import { formatNumber } from "shared/format.js";

const formatDecimal = (value) => value?.toFixed(1) ?? "";

/**
 * Render the metrics of every method, and compare `method` with each of the others.
 * @param {object} metrics - From `_prepare_metrics` in report.py. Values are percentages.
 * @param {string} method
 */
export function renderMetrics(metrics, method) {
  const comparisons = Object.keys(metrics.methods).flatMap((other) => describeComparisons(metrics.differences, method, other));
  const renderComparison = (content) => createElement("p", {}, content);
  const hasPaper = Object.keys(metrics.paper).length > 0;
  const legend = `The bar is the 95% interval${hasPaper ? ", the solid line the paper's figure" : ""}, and the dotted line chance.`;
  return [
    createElement("div", { className: "metrics" }, renderMetricTable(metrics)),
    comparisons.length > 0 && appendPaginated(createElement("div", { className: "comparisons" }), comparisons, renderComparison, 6),
    createElement("p", { className: "muted" }, `${metrics.protocol} ${legend}`),
  ];
}

// One sentence for each metric, with the better method first.
function describeComparisons(differences, method, other) {
  const [first, second] = `${method} - ${other}` in differences ? [method, other] : [other, method];
  const pairCount = Object.keys(differences).length;
  return Object.entries(differences[`${first} - ${second}`] ?? {}).map(([metric, difference]) => {
    if (difference.value >= 0) return describeDifference(first, second, metric, difference, pairCount);
    const negated = { ...difference, value: -difference.value, low: -difference.high, high: -difference.low };
    return describeDifference(second, first, metric, negated, pairCount);
  });
}

function describeDifference(better, worse, metric, { value, low, high, n, significant }, pairCount) {
  const interval = `(95% interval ${formatDecimal(low)} to ${formatDecimal(high)}, on ${formatNumber(n)} pairs)`;
  const summary = formatDecimal(value) === "0.0"
    ? `${better} and ${worse} are level in ${metric}`
    : `${better} is ahead of ${worse} by ${formatDecimal(value)} points of ${metric}`;
  const notSignificant = low > 0 ? `Could be chance, among ${pairCount} comparisons: ` : "Could be chance: ";
  return [createElement("b", {}, significant ? "A real difference: " : notSignificant), `${summary} ${interval}.`];
}

function renderMetricTable({ methods, paper, work: failureCounts }) {
  const metricNames = new Set(Object.values(methods).flatMap(Object.keys));
  return [...metricNames].map((metric) => [
    createElement("h2", {}, metric),
    Object.entries(methods).filter(([, estimates]) => estimates[metric]).map(([method, estimates]) =>
      renderMetricRow(method, estimates[metric], paper[method]?.[metric], failureCounts[method])),
  ]);
}

function renderMetricRow(method, estimate, paperValue, { failed, unparsed }) {
  const notes = [
    `${formatDecimal(estimate.low)} to ${formatDecimal(estimate.high)}`,
    `n ${formatNumber(estimate.n)}`,
    paperValue != null && `paper ${formatDecimal(paperValue)}`,
    estimate.chance != null && `chance ${formatDecimal(estimate.chance)}`,
    failed + unparsed > 0 && `${formatNumber(failed + unparsed)} failed`,
  ];
  return [
    createElement("span", {}, method),
    createElement("b", { className: "number" }, `${formatDecimal(estimate.value)}%`),
    renderErrorBar(estimate, paperValue),
    createElement("span", { className: "muted notes" }, notes.filter(Boolean).join(" · ")),
  ];
}

function renderErrorBar({ value, low, high, chance }, paperValue) {
  const createMarker = (className, left, width) =>
    left != null && createElement("div", { className, style: `left: ${left}%; ${width ? `width: ${width}%` : ""}` });
  return createElement("div", { className: "error-bar" },
    createMarker("chance", chance),
    createMarker("paper", paperValue),
    createMarker("interval", low, high - low),
    createMarker("value", value));
}
