// Keep the grid, the large view and the URL fragment in sync, and handle navigation input.

import { isLargeViewOpen, setLargeViewOpen, setUpLargeView, showLargeView } from "shared/large-view.js";
import { resumeTracking, suspendTracking, trackPosition } from "shared/scroll-position.js";
import { bindShortcut } from "shared/shortcuts.js";
import { setUpSidebar } from "shared/sidebar.js";
import { addUrlListener, getUrlState, updateUrlState } from "shared/url-state.js";

let findUnloadedCard = null;

/**
 * Register the listeners and shortcuts of a page that lists files.
 * @param {import("shared/grid.js").Grid} grid
 * @param {object} options
 * @param {Function} options.loadCards - See `Grid.setLoader`.
 * @param {Function} options.findCard - Returns the card for an id that the grid has not loaded.
 * @param {Function} options.renderDetails - Returns a card's details panel in the large view.
 * @param {number} [options.maxRestoredCount] - The maximum number of cards loaded to restore a position.
 */
export function setUpGallery(grid, { loadCards, findCard, renderDetails, maxRestoredCount = Infinity }) {
  let pendingList = null;
  let listVersion = 0;
  findUnloadedCard = findCard;

  const loadUntil = (isDone) => grid.loadUntil(() => isDone() || grid.cards.length >= maxRestoredCount);

  async function showList() {
    const version = ++listVersion;
    const position = suspendTracking();
    await grid.setLoader(loadCards);
    if (position) await loadUntil(() => version !== listVersion || grid.cards.length >= position.itemCount);
    if (version !== listVersion) return;
    if (position && grid.cards[position.cursor]) await grid.setCursor(position.cursor);
    resumeTracking(position);
  }

  async function handleUrlChange(filtersChanged) {
    if (filtersChanged) {
      const loading = showList();
      pendingList = loading.catch(() => setLargeViewOpen(false));
      await loading;
    }
    await pendingList;
    const id = getUrlState().large;
    if (id && grid.findIndex(id) < 0) {
      await loadUntil(() => grid.findIndex(id) >= 0);
      await ensureCardLoaded(grid, id);
    }
    if (id !== getUrlState().large) return;
    const wasOpen = isLargeViewOpen();
    const index = grid.findIndex(id);
    setLargeViewOpen(index >= 0);
    if (isLargeViewOpen() || wasOpen) await grid.setCursor(isLargeViewOpen() ? index : grid.cursor);
  }

  function updateLargeView() {
    const card = grid.currentCard;
    if (!card || card.id !== getUrlState().large) return;
    const slide = { id: card.id, name: card.name, src: card.largePicture ?? card.picture, ...card.document };
    showLargeView(slide, renderDetails(card));
    const preloadUrl = grid.cards[grid.cursor + 1]?.largePicture;
    if (preloadUrl) new Image().src = preloadUrl;
  }

  trackPosition({ getItems: () => grid.tiles, getCursor: () => grid.cursor });
  addUrlListener(handleUrlChange);
  grid.addEventListener("change", updateLargeView);
  grid.element.addEventListener("click", (event) => {
    const tile = event.target.closest(".tile");
    if (tile) updateUrlState({ large: tile.dataset.id });
  });

  const isEnabled = () => !isLargeViewOpen() && grid.currentCard != null;
  bindShortcut(["ArrowLeft", "ArrowRight", "ArrowUp", "ArrowDown", "Home", "End"], "Move the cursor",
    (key, event) => grid.setCursor(getIndexAfterKey(grid, key), { selectRange: event.shiftKey }),
    { isEnabled, allowRepeat: true });
  bindShortcut(["Enter", "Space"], "Open the large view", () => updateUrlState({ large: grid.currentCard.id }), { isEnabled });
  setUpLargeView((offset) => navigateToIndex(grid, grid.cursor + offset));
  setUpSidebar();
}

/**
 * Prepend the card `id` to `grid`, unless the grid has it already.
 * @returns {Promise<boolean>} Whether the card exists.
 */
export async function ensureCardLoaded(grid, id) {
  const card = grid.findIndex(id) < 0 && (await findUnloadedCard(id));
  if (card && grid.findIndex(id) < 0) grid.prependCard(card);
  return grid.findIndex(id) >= 0;
}

/** Move the cursor of `grid` to `index`, and show that card in the large view if it is open. */
export async function navigateToIndex(grid, index) {
  await grid.setCursor(index);
  if (isLargeViewOpen()) updateUrlState({ large: grid.currentCard?.id }, { replace: true });
}

function getIndexAfterKey(grid, key) {
  const columnCount = getComputedStyle(grid.element).gridTemplateColumns.split(" ").length;
  const { cursor, cards } = grid;
  return {
    ArrowLeft: cursor - 1,
    ArrowRight: cursor + 1,
    ArrowUp: cursor < columnCount ? cursor : cursor - columnCount,
    ArrowDown: cursor + columnCount,
    Home: 0,
    End: cards.length - 1,
  }[key];
}
