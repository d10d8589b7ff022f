// Format the evidence of an answer or an extracted value.

import { formatCount, formatPercent, formatTime } from "shared/format.js";

/** Format a card's confidence as "85%" or "85%, uncalibrated", or as "" if it has none. */
export const formatConfidence = ({ confidence, calibrated }) =>
  formatPercent(confidence) + (confidence != null && calibrated === false ? ", uncalibrated" : "");

/** Format a citation's position in its file as "page 3" or "at 1:05", or as "" if it has none. */
export const formatLocation = ({ page, time }) => (time != null ? `at ${formatTime(time)}` : page != null ? `page ${page}` : "");

/** Format the counts of model requests and tokens. */
export const formatUsage = (usage) =>
  [formatCount(usage.requests, "request"), formatCount(usage.input_tokens, "input token"), formatCount(usage.output_tokens, "output token")].join(", ");
