// The status line, and the list of errors that a later status would otherwise hide.

import { createButton, createElement } from "shared/dom.js";

/** The latest message. */
export const statusLine = createElement("p", { id: "status", role: "status", className: "muted" });

/** Earlier errors, each until the user dismisses it. */
export const errorList = createElement("div", { id: "errors" });

/**
 * Replace the status line. An error that it was showing moves to `errorList`.
 * @param {string} text
 * @param {"muted" | "good" | "warning" | "bad"} [className]
 */
export function showStatus(text, className = "muted") {
  if (statusLine.className === "bad") appendError(statusLine.textContent);
  for (const entry of [...errorList.children]) if (entry.firstChild.textContent === text) entry.remove();
  Object.assign(statusLine, { textContent: text, title: text, className });
}

/** Show `error`, an Error or any thrown value, in the status line. */
export const showError = (error) => showStatus(`✗ ${error?.message ?? error}`, "bad");

function appendError(text) {
  const dismissButton = createButton("Dismiss", () => entry.remove());
  const entry = createElement("p", { className: "bad" }, createElement("span", {}, text), dismissButton);
  errorList.append(entry);
}
