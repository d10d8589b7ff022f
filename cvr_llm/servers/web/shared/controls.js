// Form controls, each bound to one parameter of the URL fragment.

import { $, createElement } from "shared/dom.js";
import { bindShortcut } from "shared/shortcuts.js";
import { addUrlListener, getUrlState, updateUrlState } from "shared/url-state.js";

/**
 * Return the value of the URL parameter `name`, or the first option if it is missing or invalid.
 * @param {string} name
 * @param {Map<string, string>} options - Display text by value.
 */
export function getSelectedValue(name, options) {
  const value = getUrlState()[name];
  return options.has(value) ? value : options.keys().next().value;
}

/**
 * Create a drop-down list for the URL parameter `name`.
 * @param {string} name
 * @param {string} title - The tooltip and accessible name.
 * @param {Map<string, string>} options - Display text by value.
 */
export function createSelect(name, title, options) {
  const optionElements = [...options].map(([value, text]) => createElement("option", { value }, text));
  const select = createElement("select", { name, title, ariaLabel: title }, optionElements);
  let isPointerInput = false;
  select.onpointerdown = () => (isPointerInput = true);
  select.onkeydown = (event) => {
    isPointerInput = false;
    if (event.key === "Escape") $("main").focus();
  };
  select.onchange = () => {
    updateUrlState({ [name]: select.value, large: null });
    // Keyboard input keeps the focus, or the rest of a typed word would trigger shortcuts.
    if (isPointerInput) $("main").focus();
  };
  addUrlListener(() => (select.value = getSelectedValue(name, options)));
  return select;
}

/** Create a checkbox, labelled `text`, that sets the URL parameter `name` to "1". */
export function createCheckbox(name, text) {
  const input = createElement("input", { name, type: "checkbox" });
  input.onchange = () => updateUrlState({ [name]: input.checked && "1", large: null });
  addUrlListener(() => (input.checked = Boolean(getUrlState()[name])));
  return createElement("label", {}, input, ` ${text}`);
}

/**
 * Create the input for the URL parameter `search`, and bind "/" to focus it.
 * @param {string} placeholder
 * @param {{isIncremental: boolean}} options - Whether every keystroke searches, or only Enter.
 */
export function createSearchBox(placeholder, { isIncremental }) {
  const input = createElement("input", { name: "search", type: "search", placeholder, ariaLabel: placeholder });
  function submitQuery() {
    const previousQuery = getUrlState().search ?? "";
    if (input.value === previousQuery) return;
    updateUrlState({ search: input.value, large: null }, { replace: isIncremental && previousQuery !== "" });
  }
  input.oninput = () => (isIncremental || !input.value) && submitQuery();
  input.onkeydown = (event) => {
    if (event.isComposing || !["Enter", "Escape"].includes(event.key)) return;
    if (event.key === "Escape") input.value = "";
    event.preventDefault();
    submitQuery();
    $("main").focus();
  };
  addUrlListener((filtersChanged) => filtersChanged && (input.value = getUrlState().search ?? ""));
  bindShortcut(["/"], "Search", () => {
    input.focus();
    input.select();
  });
  return input;
}
