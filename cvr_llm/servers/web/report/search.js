// Text search, by the same rules as `name_search.py`.

const TOKEN = /\p{Nd}+|[^\s\p{Nd}_.,/-]+/gu;

// Folds letter case, diacritics and Unicode normalization forms.
const normalizeText = (text) =>
  text.normalize("NFKD").replace(/[\u0300-\u036f]/g, "").normalize("NFC").toUpperCase().toLowerCase().replaceAll("ς", "σ");

/**
 * Compile a query. A token in Latin letters must start a word, so "cat" does not match "vacation".
 * @param {string} query
 * @returns {(text: string) => boolean} Whether `text` has every token of `query`.
 */
export function compileQuery(query) {
  if (!query.trim()) return () => true;
  const patterns = (normalizeText(query).match(TOKEN) ?? [query.trim()]).map((token) => {
    const boundary = /^[a-z]/.test(token) ? "(?<![a-z])" : "";
    return new RegExp(boundary + token.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&"), "u");
  });
  return (text) => {
    const normalized = normalizeText(text);
    return patterns.every((pattern) => pattern.test(normalized));
  };
}
