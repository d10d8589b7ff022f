// Keyboard shortcuts, the help dialog that lists them, and guards against accidental input.

import { $, createButton, createElement, openDialog } from "shared/dom.js";

const KEY_SYMBOLS = { ArrowLeft: "←", ArrowRight: "→", ArrowUp: "↑", ArrowDown: "↓", Escape: "Esc" };
const bindings = [];

/**
 * Register a shortcut. A key press runs the first enabled binding that has the key.
 * @param {string[]} keys - Such as "A", "Space", "ArrowUp" or "Ctrl+Z".
 * @param {string} description - For the help dialog.
 * @param {(key: string, event: KeyboardEvent) => void} handler
 * @param {{isEnabled?: () => boolean, allowRepeat?: boolean}} [options] - Without `allowRepeat`,
 *   holding a key down calls `handler` once.
 */
export function bindShortcut(keys, description, handler, { isEnabled = () => true, allowRepeat = false } = {}) {
  bindings.push({ keys, description, handler, isEnabled, allowRepeat });
}

/** Create the button that opens the help dialog, and bind "?" to it. */
export function createHelpButton() {
  bindShortcut(["?"], "This help", showHelp);
  return createButton("Keys", showHelp, { key: "?", id: "help" });
}

function showHelp() {
  const entries = bindings.map(({ keys, description }) => [
    createElement("dt", { className: "row" }, formatKeys(keys).map((symbol) => createElement("kbd", {}, symbol))),
    createElement("dd", {}, description),
  ]);
  const dialog = openDialog("Keys", createElement("dl", { tabIndex: -1, autofocus: true }, entries));
  dialog.append(createButton("Close", () => dialog.close()));
}

const formatKeys = (keys) => (keys[0] === "1" ? [`1–${keys.at(-1)}`] : keys.map((key) => KEY_SYMBOLS[key] ?? key));

function getKeyName(event) {
  const key = event.key === " " ? "Space" : event.key;
  const name = key.length === 1 ? key.toUpperCase() : key;
  const hasCtrl = event.ctrlKey || event.metaKey;
  // Some keyboard layouts need Alt to type punctuation.
  if (event.altKey) return /^[^A-Z\d]$/.test(name) ? name : null;
  if (!hasCtrl) return name;
  return event.shiftKey ? null : `Ctrl+${name}`;
}

function isHandledByTarget({ target }, key) {
  if (target.matches("input:not([type=checkbox])")) return true;
  if (target.matches("select")) return true;  // Letters choose an option.
  return target.matches("button, a, input, summary") && ["Enter", "Space"].includes(key);
}

// A clicked button does not take the focus, or Enter would activate it again.
addEventListener("mousedown", (event) => {
  if (event.target.closest(":is(header, footer, nav, aside) button")) event.preventDefault();
});

// Ignore the second click of a double click: the first one may have changed what is under the pointer.
addEventListener("click", (event) => {
  if (event.detail < 2 || event.target.closest("#toolbar [aria-label], input, label, select")) return;
  event.preventDefault();
  event.stopImmediatePropagation();
}, { capture: true });

addEventListener("keydown", (event) => {
  const key = getKeyName(event);
  if (event.defaultPrevented || $("dialog[open]") || isHandledByTarget(event, key)) return;
  const binding = bindings.find(({ keys, isEnabled }) => keys.includes(key) && isEnabled());
  if (!binding) return;
  event.preventDefault();
  if (binding.allowRepeat || !event.repeat) binding.handler(key, event);
});
