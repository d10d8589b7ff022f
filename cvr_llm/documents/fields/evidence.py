"""The evidence for one extracted value."""

from typing import TypedDict

from cvr_llm.citations import Citation


class FieldEvidence(TypedDict):
    """Stored under the field's path, such as "total" or "items.0.price"."""

    confidence: float | None  # for a null value, that the field is absent
    citation: Citation | None
    note: str | None  # why `confidence` is low or missing
