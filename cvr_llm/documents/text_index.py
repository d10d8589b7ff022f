"""The index of the text in images and documents, and keyword search over that text."""

from collections.abc import Mapping, Sequence

import numpy as np

from cvr_llm.documents.layout import arrange_lines
from cvr_llm.documents.legibility import has_unsupported_script, to_latin_homoglyphs
from cvr_llm.documents.pages import extract_words, get_extractor_key, list_pages
from cvr_llm.documents.words import UNREADABLE
from cvr_llm.errors import MediaError
from cvr_llm.indexing.indexer import HashedFile, Indexer, ProgressCallback
from cvr_llm.media.files import get_media_type
from cvr_llm.parallel import map_ordered
from cvr_llm.retrieval.text_matching import score_text_matches
from cvr_llm.storage import cache
from cvr_llm.storage.image_references import ImageReference
from cvr_llm.storage.key_value import transcripts

PAGE_BREAK = "\f"


def index_texts(
    files: Sequence[HashedFile],
    *,
    ray_address: str | None = None,
    progress: ProgressCallback = lambda *_: None,
) -> tuple[dict[str, str], dict[str, MediaError]]:
    """Load the stored text of images and documents, and extract and store what is missing.

    Returns:
        The texts by content hash, and the errors by path. Videos and shapes are in neither.
    """
    extractor_key = get_extractor_key()
    texts = transcripts.get_many(extractor_key, [content_hash for _, content_hash in files])
    missing = {
        path: content_hash
        for path, content_hash in files
        if content_hash not in texts and get_media_type(path) == "image"
    }

    def save_text(file: HashedFile, text: str) -> None:
        _, content_hash = file
        texts[content_hash] = text
        transcripts.save_value(extractor_key, content_hash, text)

    indexer = Indexer[str](
        are_stored=lambda batch: [content_hash in texts for _, content_hash in batch],
        compute=lambda batch: [_try_extract_text(*file) for file in batch],
        save=save_text,
        ray_address=ray_address,
        progress=progress,
    )
    outcomes = zip(missing, indexer.add_files(list(missing), list(missing.values())), strict=True)
    return texts, {path: error for path, error in outcomes if isinstance(error, MediaError)}


def extract_text(path: str, content_hash: str) -> str:
    """Return the lines of every page of a file, with `PAGE_BREAK` between pages."""
    pages = list_pages(ImageReference(source=path, hash=content_hash))
    lines = map_ordered(lambda page: arrange_lines(extract_words(page)), pages, concurrency=1)
    return PAGE_BREAK.join("\n".join(line["text"] for line in page) for page in lines)


def score_texts(query: str, texts: Mapping[str, str]) -> dict[str, float]:
    """Return the BM25 score, from 0 to 1, of each of `texts` that matches `query` at all.

    A text is scored as a whole or by its best page, since BM25 discounts a long document.
    """
    documents = {key: text.replace(UNREADABLE, "") for key, text in texts.items()}
    passages = [
        (key, passage)
        for key, text in documents.items()
        for passage in dict.fromkeys([text, *text.split(PAGE_BREAK)])
        if passage.strip()
    ]
    spellings = [query]
    if has_unsupported_script(query) and (homoglyphs := to_latin_homoglyphs(query)).isascii():
        spellings.append(homoglyphs)
    passage_scores = np.max(
        [score_text_matches(text, (passage for _, passage in passages)) for text in spellings], 0
    ).tolist()
    scores: dict[str, float] = {}
    for (key, _), score in zip(passages, passage_scores, strict=True):
        if score > scores.get(key, 0):
            scores[key] = score
    return scores


def _try_extract_text(path: str, content_hash: str) -> str | MediaError:
    try:
        with cache.disable_writes():  # The word boxes would fill the cache, and search needs none.
            return extract_text(path, content_hash)
    except MediaError as error:
        return MediaError(str(error))  # The traceback would keep the pixels alive.
