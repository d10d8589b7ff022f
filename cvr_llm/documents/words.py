"""Words with boxes: what the text layer and OCR both produce, and what layout analysis consumes."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypedDict

import numpy as np

from cvr_llm.arrays import FloatArray
from cvr_llm.documents.geometry import rotate_points

UNREADABLE = "[unreadable]"  # the text of a line that OCR detects and cannot recognize
UNREADABLE_MESSAGE = (
    "Some text is illegible or in a script that is not supported:"
    " OCR reads Latin (except Vietnamese), Chinese and Japanese."
)
MAX_WORD_GAP = 1.0  # in line heights; a wider gap separates spans


class Word(TypedDict):
    """A word on a page. Boxes are [left, top, right, bottom]."""

    text: str
    box: list[float]  # in fractions of the page, as the file shows it
    layout_box: list[float]  # in pixels, after correcting orientation and skew
    span: int  # shared by consecutive words of one line that no wide gap separates


@dataclass(frozen=True)
class Span:
    """Consecutive words of one line, in the pixel coordinates of the page."""

    texts: list[str]
    quads: FloatArray  # [word, 4, 2]: clockwise from the top left corner of the upright word
    angle: float  # the clockwise rotation of the text around it, in degrees

    @property
    def quad(self) -> FloatArray:
        """The corners of the whole span, [4, 2]."""
        first, last = self.quads[0], self.quads[-1]
        return np.array([first[0], last[1], last[2], first[3]])


def convert_to_words(spans: Sequence[Span], page_size: tuple[float, float]) -> list[Word]:
    """Return the words of `spans`, each with its box on the page and on the upright page.

    Spans of one angle are deskewed about their centroid, so that the words of the text layer and
    of OCR keep their relative positions. Text in a less common orientation goes below the rest.
    """
    centroids = {
        angle: np.concatenate([span.quads for span in spans if span.angle == angle]).mean((0, 1))
        for angle in {span.angle for span in spans}
    }
    turns = [round(span.angle / 90) % 4 for span in spans]
    word_counts = np.bincount(turns, [len(span.texts) for span in spans], minlength=4)
    orientation_ranks = np.argsort(np.argsort(-word_counts, kind="stable"))
    words = []
    for index, (span, turn) in enumerate(zip(spans, turns, strict=True)):
        centroid = centroids[span.angle]
        upright = rotate_points(span.quads - centroid, -span.angle)
        upright += rotate_points(centroid, -90 * turn)
        # Offset each orientation by 4 page sizes, so that their lines cannot interleave.
        upright[..., 1] += orientation_ranks[turn] * 4 * max(page_size)
        x, y = np.sort(upright[..., 0]), np.sort(upright[..., 1])
        edges = np.stack([x[:, :2], y[:, :2], x[:, 2:], y[:, 2:]], axis=1).mean(axis=2)
        corners = np.clip(span.quads / page_size, 0, 1)
        boxes = np.hstack([corners.min(axis=1), corners.max(axis=1)])
        rows = zip(span.texts, boxes.round(4).tolist(), edges.round(1).tolist(), strict=True)
        words += [Word(text=text, box=box, layout_box=edge, span=index) for text, box, edge in rows]
    return words
