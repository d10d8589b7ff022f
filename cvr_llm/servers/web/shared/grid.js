// A grid with infinite scrolling and a keyboard cursor. A card is data; a tile is its element.

import { createImage, renderCaption } from "shared/card.js";
import { $, createElement, setChildren } from "shared/dom.js";
import { formatCount } from "shared/format.js";

const INITIAL_CARD_COUNT = 60;

/**
 * The grid in `#items`. It dispatches these events:
 * - "change": the cards or the cursor changed.
 * - "replace": a new list replaced all the cards.
 * - "selectrange": the cursor moved with `selectRange`. `detail` is its previous index.
 */
export class Grid extends EventTarget {
  cards = [];
  cursor = 0;  // An index into `cards`.
  total = 0;  // Includes the cards that are not loaded.
  hitCount = null;  // In a search that lists every file, how many match. They come first.
  isReplacing = false;
  element = createElement("div", { className: "grid", role: "listbox", ariaLabel: "Files" });
  #emptyMessage = createElement("p", { className: "empty", hidden: true }, "No files here.");
  #sentinel = createElement("div");
  #sentinelObserver = new IntersectionObserver(
    (entries) => entries.at(-1).isIntersecting && this.#loadMore(),
    { root: $("main"), rootMargin: "600px" });
  #tilesById = new Map();
  #loadCards = null;
  #hasMore = false;
  #latestRequest = null;
  #pendingLoadMore = null;

  constructor() {
    super();
    setChildren($("#items"), this.element, this.#emptyMessage, this.#sentinel);
  }

  get currentCard() {
    return this.cards[this.cursor];
  }

  get tiles() {
    return [...this.#tilesById.values()];
  }

  getTile = (card) => this.#tilesById.get(card.id);
  findIndex = (id) => this.cards.findIndex((card) => card.id === id);

  /**
   * Replace all the cards with the first page of a new list.
   * @param {Function} loadCards - Given `limit`, returns `{ total, hitCount, files }` or a promise
   *   of it, where `files` holds the first `limit` cards.
   */
  async setLoader(loadCards) {
    this.#loadCards = loadCards;
    this.isReplacing = true;
    this.#hasMore = false;
    await this.reloadAfter(0);
  }

  /** Load more cards until `isDone()` is true or the list ends. */
  async loadUntil(isDone) {
    while (!isDone() && this.#hasMore) await this.#loadMore();
  }

  /** Keep the first `keepCount` cards at their indices, and reload the cards after them. */
  async reloadAfter(keepCount) {
    if (keepCount && this.isReplacing) return;
    const request = this.#loadCards(Math.ceil(1.5 * keepCount) + INITIAL_CARD_COUNT);
    this.#latestRequest = request;
    let listing = { total: 0, files: [] };  // After an error, the previous filter's files must not stay.
    let isLoaded = false;
    try {
      listing = await request;
      isLoaded = true;
    } finally {
      if (request === this.#latestRequest && (isLoaded || !keepCount)) this.#setListing(listing, keepCount, isLoaded);
    }
  }

  #setListing({ total, hitCount, files }, keepCount, isLoaded) {
    const keptCards = this.cards.slice(0, keepCount);
    const keptIds = new Set(keptCards.map((card) => card.id));
    this.cards = [...keptCards, ...files.filter((card) => !keptIds.has(card.id))];
    this.cursor = Math.min(this.cursor, Math.max(0, keepCount - 1));
    Object.assign(this, { total, hitCount, isReplacing: false });
    this.#hasMore = files.length < total;
    this.#emptyMessage.textContent = isLoaded ? "No files here." : "The files could not be loaded.";
    this.#renderTiles(keptCards.length);
    if (!keepCount) this.dispatchEvent(new Event("replace"));
  }

  /** Replace loaded cards with the `cards` that have the same ids, without reordering. */
  updateCards(cards) {
    const updates = new Map(cards.map((card) => [card.id, card]));
    this.cards = this.cards.map((card) => (updates.has(card.id) ? { ...updates.get(card.id), hit: card.hit } : card));
    for (const card of this.cards) this.#renderTile(card);
    this.notifyChange();
  }

  /** Insert `card` at index 0. */
  prependCard(card) {
    this.cards = [card, ...this.cards];
    this.#renderTiles(0);
  }

  /** Move the cursor to `index`, clamped to the list, and focus its tile. Loads cards as needed. */
  async setCursor(index, { selectRange = false } = {}) {
    const previousIndex = this.cursor;
    if (index >= this.cards.length && this.#hasMore) await this.loadUntil(() => index < this.cards.length);
    if (!this.cards.length) return;
    this.cursor = Math.max(0, Math.min(index, this.cards.length - 1));
    if (selectRange) this.dispatchEvent(new CustomEvent("selectrange", { detail: previousIndex }));
    this.notifyChange();
    this.getTile(this.currentCard).scrollIntoView({ block: "nearest" });
    this.getTile(this.currentCard).focus({ preventScroll: true });
  }

  /** Make the cursor's tile the only tab stop (roving tabindex), and dispatch "change". */
  notifyChange() {
    const previousTile = this.element.querySelector('[tabindex="0"]');
    if (previousTile) previousTile.tabIndex = -1;
    if (this.currentCard) this.getTile(this.currentCard).tabIndex = 0;
    this.dispatchEvent(new Event("change"));
  }

  // Concurrent callers share one request.
  async #loadMore() {
    if (!this.#hasMore) return;
    this.#pendingLoadMore ??= this.reloadAfter(this.cards.length).finally(() => (this.#pendingLoadMore = null));
    await this.#pendingLoadMore;
  }

  #renderTiles(keepCount) {
    const hadFocus = this.element.contains(document.activeElement);
    for (const element of [...this.tiles.slice(keepCount), ...this.element.querySelectorAll(".divider")]) element.remove();
    this.#tilesById = new Map(this.cards.map((card) => [card.id, this.#renderTile(card)]));
    this.element.append(...this.cards.slice(keepCount).map(this.getTile));
    if (this.hitCount != null && this.cards.length) this.#renderDividers();
    this.#emptyMessage.hidden = this.cards.length > 0;
    this.notifyChange();
    if (hadFocus && this.currentCard) this.getTile(this.currentCard).focus({ preventScroll: true });
    this.#sentinelObserver.disconnect();  // Observing again fires the callback if the sentinel is still visible.
    this.#sentinelObserver.observe(this.#sentinel);
  }

  #renderDividers() {
    const createDivider = (text) => createElement("h2", { className: "divider", role: "presentation" }, text);
    const firstMiss = this.cards.find((card) => !card.hit);
    if (firstMiss) this.getTile(firstMiss).before(createDivider("Other files, nearest first"));
    this.element.prepend(createDivider(formatCount(this.hitCount, "hit")));
  }

  #renderTile(card) {
    const tile = this.getTile(card) ?? createTile(card);
    setChildren(tile.lastChild, renderCaption(card));
    return tile;
  }
}

function createTile(card) {
  const properties = { className: "tile", role: "option", tabIndex: -1, title: card.name };
  const tile = createElement("figure", properties, createImage(card.picture), createElement("figcaption"));
  tile.dataset.id = card.id;
  return tile;
}
