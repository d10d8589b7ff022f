// Save and undo decisions. A decision sets the labels of the target files (see selection.js).

import { getBaseName, getCardLabels } from "shared/card.js";
import { pageData } from "shared/dom.js";
import { formatCount } from "shared/format.js";
import { ensureCardLoaded, navigateToIndex } from "shared/gallery.js";
import { isLargeViewOpen } from "shared/large-view.js";
import { RequestError, postJson } from "review/api-client.js";
import { deselectCards, getSelectedCards, getTargets, isTargetVisible, scrollToTarget } from "review/selection.js";
import { enqueueTask, grid, refreshState } from "review/state.js";
import { showStatus } from "review/status.js";

// Set while the cursor waits for the next file. A key press could then mean either file, so it is rejected.
let pendingMove = null;

/** Save the predicted labels of the targets as correct. */
export const acceptPredictions = () => submitDecision(getConfirmedTargets(), getCardLabels);

/** Save that no label applies to the targets. */
export const rejectAllLabels = () => submitDecision(getConfirmedTargets(), () => []);

/**
 * Set `label` as the targets' label. In a review of tags, add it to their tags.
 * @param {string} label
 * @param {object} [options]
 * @param {boolean} [options.isNew] - Also add `label` to the label list.
 * @param {boolean} [options.isToggle] - Remove a tag instead, if every target has it.
 */
export function applyLabel(label, { isNew = false, isToggle = false } = {}) {
  const cards = getConfirmedTargets();
  const newLabel = isNew ? label : null;
  return pageData.tags ? changeTag(cards, label, { isToggle, newLabel }) : submitDecision(cards, () => [label], newLabel);
}

/** Undo the latest decision or label edit, and move the cursor to its first file. */
export async function undoLastChange() {
  await pendingMove?.catch(() => {});  // The failed decision reports the error.
  const result = await enqueueTask(async () => {
    const response = await postJson("undo");
    if (response) await refreshState();
    return response;
  });
  if (!result) return showStatus("There is nothing to undo.");
  const { description, ids, supersededCount } = result;
  const note = supersededCount ? ` Kept the newer decision on ${formatCount(supersededCount, "file")}, from outside this page.` : "";
  showStatus(`Undid ${description}.${note}`);
  if (ids.length && (await ensureCardLoaded(grid, ids[0]))) await navigateToIndex(grid, grid.findIndex(ids[0]));
}

/** Return the file name of a single card, or a count such as "3 files". */
export const describeFiles = (cards) => (cards.length === 1 ? getBaseName(cards[0]) : formatCount(cards.length, "file"));

// Returns no cards, and shows the reason, if the targets are not visible.
function getConfirmedTargets() {
  if (pendingMove || grid.isReplacing) {
    showStatus("Nothing was decided: the next file is still loading.", "warning");
    return [];
  }
  if (isTargetVisible()) return getTargets();
  scrollToTarget();
  showStatus(`Nothing was decided: the target, ${describeFiles(getTargets())}, was out of view. Repeat to decide it.`, "warning");
  return [];
}

// Saves `getAnswer(card)` for each card. Without a selection, the cursor then advances.
async function submitDecision(cards, getAnswer, newLabel = null) {
  if (!cards.length) return;
  const isAtCursor = !getSelectedCards().length;
  const pendingSave = enqueueTask(() => saveAnswers(cards, getAnswer, { newLabel, describeResult: describeSavedLabels }));
  deselectCards(cards);
  if (!isAtCursor) return pendingSave;
  if (isLargeViewOpen()) return waitForMove(showNextFile(cards[0], pendingSave));
  const isNextLoaded = grid.cursor + 1 < grid.cards.length;
  const move = grid.setCursor(grid.cursor + 1);
  await Promise.all([pendingSave, isNextLoaded ? move : waitForMove(move)]);
}

const waitForMove = (move) => (pendingMove = move.finally(() => (pendingMove = null)));

// Active learning: the next file is the most informative one, which depends on this answer.
async function showNextFile(card, pendingSave) {
  const isStillCurrent = () => grid.currentCard?.id === card.id;
  await pendingSave;
  if (isStillCurrent()) await grid.reloadAfter(grid.cursor + 1);
  if (isStillCurrent()) await navigateToIndex(grid, grid.cursor + 1);
}

// The cursor and the selection stay, since the same files may need more tags.
function changeTag(targets, tag, { isToggle, newLabel }) {
  if (!targets.length) return;
  return enqueueTask(() => {
    // Earlier tasks in the queue may have changed the targets' tags.
    const cards = targets.map((card) => grid.cards[grid.findIndex(card.id)] ?? card);
    const isRemoval = isToggle && cards.every((card) => card.tags.includes(tag));
    const getAnswer = (card) => card.tags.filter((other) => other !== tag).concat(isRemoval ? [] : tag);
    function describeResult(savedCards) {
      if (isRemoval) return `Removed “${tag}” from ${describeFiles(savedCards)}.`;
      const { added, unchanged } = Object.groupBy(savedCards, (card) => (card.tags.includes(tag) ? "unchanged" : "added"));
      if (!added) return `Confirmed “${tag}” on ${describeFiles(unchanged)}, which had it already.`;
      return `Added “${tag}” to ${describeFiles(added)}${unchanged ? `; ${describeFiles(unchanged)} had it already` : ""}.`;
    }
    return saveAnswers(cards, getAnswer, { newLabel, describeResult });
  });
}

function describeSavedLabels(cards, answers) {
  const distinctAnswers = new Set(cards.map((card) => answers[card.id].toSorted().join(", ") || pageData.none));
  return `Saved ${describeFiles(cards)}${distinctAnswers.size === 1 ? ` as ${[...distinctAnswers][0]}` : ""}.`;
}

async function saveAnswers(cards, getAnswer, { newLabel, describeResult }) {
  const answers = Object.fromEntries(cards.map((card) => [card.id, getAnswer(card)]));
  showStatus(`Saving ${describeFiles(cards)}…`);
  // `followerCount` is the number of other files whose prediction changed.
  const { skipped, followerCount } = await postJson("decide", { answers, new_label: newLabel }).catch((error) => {
    throw new RequestError(`The decision on ${describeFiles(cards)} may not be saved. ${error.message}`);
  });
  await refreshState();
  const savedCards = cards.filter((card) => !(card.id in skipped));
  const followerNote = followerCount ? ` ${formatCount(followerCount, "other file")} followed.` : "";
  const summary = savedCards.length ? describeResult(savedCards, answers) + followerNote : "";
  if (savedCards.length < cards.length) throw new RequestError(`Not saved: ${Object.values(skipped).join(" ")} ${summary}`.trim());
  showStatus(`✓ ${summary}`, "good");
}
