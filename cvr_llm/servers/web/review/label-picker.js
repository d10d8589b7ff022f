// Autocomplete dialogs for entering a label.

import { createButton, createElement, openDialog, setChildren } from "shared/dom.js";
import { getLabels, grid } from "review/state.js";

const MAX_SUGGESTIONS = 200;

// Labels with the same key are equal, as on the server.
const getLabelKey = (label) => label.normalize().replace(/[\s_]/g, "").toLowerCase();

/**
 * Prompt for an existing or a new label.
 * @param {() => string} getTitle - Called again whenever the grid changes.
 * @returns {Promise<?{label: string, isNew?: boolean}>} Null if the dialog is cancelled.
 */
export const pickLabel = (getTitle) =>
  showPicker(getTitle, (query) => [...suggestExistingLabels(query), ...suggestNewLabel(query)]);

/** Prompt for a label that is not in the label list. The result is that of `pickLabel`. */
export const promptNewLabel = () => showPicker(() => "Add a label", suggestNewLabel);

// The exact match, then prefix matches, then other substring matches.
function suggestExistingLabels(query) {
  const queryKey = getLabelKey(query);
  function getRank(label) {
    if (getLabelKey(label) === queryKey) return 0;
    return getLabelKey(label).startsWith(queryKey) ? 1 : 2;
  }
  const matches = getLabels().filter((label) => getLabelKey(label).includes(queryKey));
  return matches.sort((a, b) => getRank(a) - getRank(b)).slice(0, MAX_SUGGESTIONS).map((label) => ({ label }));
}

function suggestNewLabel(query) {
  const queryKey = getLabelKey(query);
  const isNew = queryKey !== "" && !getLabels().some((label) => getLabelKey(label) === queryKey);
  return isNew ? [{ label: query.trim(), isNew }] : [];
}

function showPicker(getTitle, getSuggestions) {
  const input = createElement("input", { ariaLabel: "Label", placeholder: "Type a label", autocomplete: "off" });
  const list = createElement("div", { className: "suggestions" });
  const dialog = openDialog(getTitle(), input, list);
  const updateTitle = () => (dialog.ariaLabel = dialog.firstChild.textContent = getTitle());
  grid.addEventListener("change", updateTitle);  // The next file may still be loading.
  let suggestions = [];
  let activeIndex = 0;

  return new Promise((resolve) => {
    function acceptSuggestion(suggestion) {
      resolve(suggestion);
      dialog.close();
    }
    function renderSuggestions() {
      suggestions = getSuggestions(input.value);
      setChildren(list, suggestions.map((suggestion, index) => {
        const text = suggestion.isNew ? `Add “${suggestion.label}”` : suggestion.label;
        return createButton(text, () => acceptSuggestion(suggestion), { ariaCurrent: index === activeIndex });
      }));
      list.children[activeIndex]?.scrollIntoView({ block: "nearest" });
      if (!suggestions.length && input.value.trim()) {
        setChildren(list, createElement("p", { className: "muted" }, "That is a label already."));
      }
    }
    input.oninput = () => {
      activeIndex = 0;
      renderSuggestions();
    };
    input.onkeydown = (event) => {
      if (!["ArrowUp", "ArrowDown", "Enter"].includes(event.key) || event.isComposing || !suggestions.length) return;
      event.preventDefault();
      if (event.key === "Enter") return acceptSuggestion(suggestions[activeIndex]);
      const offset = event.key === "ArrowUp" ? -1 : 1;
      activeIndex = (activeIndex + offset + suggestions.length) % suggestions.length;
      renderSuggestions();
    };
    dialog.addEventListener("close", () => {
      grid.removeEventListener("change", updateTitle);
      resolve(null);
    });
    renderSuggestions();
  });
}
