// HTTP requests to the review server. server.py lists the routes.

import { createElement } from "shared/dom.js";

/** A failed request. Its message is shown to the user. */
export class RequestError extends Error {}

/** The alert that is visible while the server is unreachable. */
export const disconnectedNotice = createElement("p", { id: "disconnected", role: "alert", hidden: true },
  createElement("b", {}, "The server has stopped. "),
  "Whatever is marked as decided is on disk, and nothing more can be saved from here. ",
  "Run cvr review again to continue in a new page.");

/** Send a GET request to `route` with the parameters `query`, and return the parsed response. */
export const getJson = (route, query) => fetchJson(`${route}?${new URLSearchParams(query)}`);

/** Send `body` to `route` as JSON, and return the parsed response. */
export const postJson = (route, body = {}) => fetchJson(route, { method: "POST", body: JSON.stringify(body) });

/**
 * Call `fetch`, and update `disconnectedNotice`.
 * @returns {Promise<Response>}
 * @throws {RequestError} If the server is unreachable, or the status is not 2xx.
 */
export async function fetchOrThrow(url, options) {
  const response = await fetch(url, options).catch(() => null);
  // Status 403 means that another review server, with a different token, now has the port.
  disconnectedNotice.hidden = response != null && response.status !== 403;
  if (!disconnectedNotice.hidden) throw new RequestError("The server did not respond.");
  if (response.ok) return response;
  const message = await response.text().catch(() => "");
  throw new RequestError(message || `The server responded with status ${response.status}.`);
}

async function fetchJson(url, options) {
  return (await fetchOrThrow(url, options)).json().catch((error) => {
    throw new RequestError(`The server's response is incomplete (${error.message}).`);
  });
}
