"""The evidence for an answer or an extracted value."""

from typing import TypedDict


class Citation(TypedDict):
    """A location in one input. A key that does not apply is None."""

    image: int  # the one-based number of the input
    page: int | None  # one-based
    time: float | None  # seconds from the start of a video
    box: list[float] | None  # [left, top, right, bottom], in fractions of the page or frame
    text: str | None  # as printed


def create_citation(
    image: int,
    *,
    page: int | None = None,
    time: float | None = None,
    box: list[float] | None = None,
    text: str | None = None,
) -> Citation:
    """Return a citation that has every key."""
    return Citation(image=image, page=page, time=time, box=box, text=text)


def format_citation(citation: Citation) -> str:
    """Return `citation` as a line such as 'image 1, page 41, "32 amps"'."""
    parts = [f"image {citation['image']}"]
    if citation["page"] is not None:
        parts.append(f"page {citation['page']}")
    if citation["time"] is not None:
        parts.append(f"time {citation['time']:g}")
    if citation["box"]:
        parts.append(f"box {[round(edge, 2) for edge in citation['box']]}")
    if citation["text"]:
        parts.append(f'"{citation["text"]}"')
    return ", ".join(parts)
