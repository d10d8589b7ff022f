// DOM helpers. Strings become text nodes, so a file name or a label is never parsed as HTML.

/** Return the first element that matches `selector`, or null. */
export const $ = (selector) => document.querySelector(selector);

/** The JSON that html_page.py embeds in the page. */
export const pageData = JSON.parse($("#data").textContent);

/** Create a `tag` element with the DOM `properties`. For `children`, see `setChildren`. */
export function createElement(tag, properties = {}, ...children) {
  return setChildren(Object.assign(document.createElement(tag), properties), ...children);
}

/** Replace the children of `element`, and return it. Arrays are flattened; null and false are skipped. */
export function setChildren(element, ...children) {
  const nodes = children.flat(Infinity).filter((child) => child != null && child !== false);
  element.replaceChildren(...nodes);
  return element;
}

/**
 * Create a button.
 * @param {?(string | Node)} content
 * @param {Function} onclick
 * @param {object} [options] - DOM properties, and `key`: a shortcut to display, which is not bound here.
 */
export function createButton(content, onclick, { key, ...properties } = {}) {
  const keyHint = key ? createElement("kbd", { ariaHidden: "true" }, key) : null;
  return createElement("button", { type: "button", onclick, ...properties }, keyHint, content);
}

/**
 * Append the first page of `items` to `parent`, with a button that loads the next page.
 * @param {HTMLElement} parent
 * @param {Array} items
 * @param {(item: any) => Node} renderItem
 * @param {number} pageSize - The size of the first page. It doubles with each page.
 * @returns {HTMLElement} `parent`.
 */
export function appendPaginated(parent, items, renderItem, pageSize) {
  let renderedCount = 0;
  const loadMoreButton = createButton("", appendPage, { className: "list-action" });
  function appendPage() {
    loadMoreButton.before(...items.slice(renderedCount, renderedCount + pageSize).map(renderItem));
    renderedCount += pageSize;
    pageSize *= 2;
    loadMoreButton.textContent = `${items.length - renderedCount} more`;
    if (renderedCount >= items.length) loadMoreButton.remove();
  }
  parent.append(loadMoreButton);
  appendPage();
  return parent;
}

/** Open and return a modal dialog, which removes itself when it closes. */
export function openDialog(title, ...children) {
  const dialog = createElement("dialog", { ariaLabel: title }, createElement("h2", {}, title), children);
  dialog.setAttribute("closedby", "any");
  dialog.onclose = () => dialog.remove();
  document.body.append(dialog);
  dialog.showModal();
  return dialog;
}
