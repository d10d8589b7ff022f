// The page's copy of the server's state. A refresh updates the tiles' labels but not their order,
// so that nothing moves under the pointer.

import { getCardLabels } from "shared/card.js";
import { Grid } from "shared/grid.js";
import { disconnectedNotice, getJson, postJson } from "review/api-client.js";
import { showError } from "review/status.js";

const POLL_INTERVAL_MS = 1500;
const HIGHLIGHT_DURATION_MS = 2500;

/** The page's only grid. */
export const grid = new Grid();

/**
 * The latest result of `ReviewApi.get_state`, without `files`. It dispatches "change". There are no
 * optimistic updates: a decision appears here only after it is on disk.
 */
export const reviewState = Object.assign(new EventTarget(), { revision: null, canUndo: false, counts: null });

let queue = Promise.resolve();

/** Return the label list. The last entry of `by_label`, "none of these", is not a label. */
export const getLabels = () => reviewState.counts?.by_label.slice(0, -1).map(([label]) => label) ?? [];

/**
 * Run `task` after every earlier task has settled.
 * @param {() => Promise} task
 * @returns {Promise} A new promise of its result, so a rejection that the caller ignores is reported as unhandled.
 */
export function enqueueTask(task) {
  const result = queue.then(task);
  queue = result.catch(() => {});
  return result.then();
}

/** Fetch `reviewState` and the loaded cards again, and highlight the tiles whose labels changed. */
export async function refreshState() {
  const previousLabels = new Map(grid.cards.map((card) => [card.id, serializeLabels(card)]));
  const { files, ...state } = await postJson("state", { hashes: [...previousLabels.keys()] });
  Object.assign(reviewState, state);
  const currentIds = new Set(files.map((card) => card.id));
  const missingCards = grid.cards.filter((card) => previousLabels.has(card.id) && !currentIds.has(card.id));
  grid.updateCards([...files, ...missingCards.map((card) => ({ ...card, error: "Replaced or deleted" }))]);
  reviewState.dispatchEvent(new Event("change"));
  const changedCards = files.filter((card) => serializeLabels(card) !== previousLabels.get(card.id));
  for (const card of changedCards) {
    grid.getTile(card)?.animate({ background: "var(--highlight)", offset: 0 }, HIGHLIGHT_DURATION_MS);
  }
}

/** Return the card with the content hash `id`, or undefined if that file is not under review. */
export const fetchCard = async (id) => (await postJson("state", { hashes: [id] })).files[0];

/** Poll for decisions from another tab or process. An error with `previousMessage` is not shown again. */
export async function pollRevision(previousMessage = null) {
  async function refreshIfStale() {
    if ((await getJson("revision")) !== reviewState.revision) await refreshState();
  }
  const error = await enqueueTask(refreshIfStale).catch((reason) => reason);
  if (error && error.message !== previousMessage && disconnectedNotice.hidden) showError(error);
  setTimeout(pollRevision, POLL_INTERVAL_MS, error?.message);
}

const serializeLabels = (card) => JSON.stringify([...getCardLabels(card)].sort());
