// The pages of a report's PDF and TIFF files.

import { pageData } from "shared/dom.js";

/**
 * Return a document as the large view shows it.
 * @param {?number} index - Into `pageData.documents`. Null for a file that has only one page.
 * @returns {?{pages: {src: string, name: string}[], notice: ?string}} `notice` is set if pages are omitted.
 */
export function getDocument(index) {
  if (index == null) return null;
  const { pages, isComplete } = pageData.documents[index];
  const getName = (pageIndex) => `${isComplete ? "Page" : "Sampled page"} ${pageIndex + 1} of ${pages.length}`;
  const includedPages = pages.length ? `${pages.length} evenly spaced pages` : "only the first page";
  return {
    pages: pages.map((src, pageIndex) => ({ src, name: getName(pageIndex) })),
    notice: isComplete ? null : `This report has ${includedPages} of this document. Open the file for the rest.`,
  };
}
