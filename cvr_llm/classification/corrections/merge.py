"""Merge imported corrections into the store. For each file and label list, the newest wins."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from time import time_ns

from cvr_llm.classification.corrections.resolver import supersedes
from cvr_llm.classification.labels import get_label_keys
from cvr_llm.storage import corrections as store
from cvr_llm.storage.corrections import Correction


@dataclass
class ImportReport:
    """The outcome of one `corrections add`."""

    added: list[Correction] = field(default_factory=list)
    replaced: list[Correction] = field(default_factory=list)
    superseded: list[Correction] = field(default_factory=list)  # by a newer stored decision
    duplicate_count: int = 0  # already in the store
    unedited_row_count: int = 0  # rows that still have the model's prediction
    warnings: list[str] = field(default_factory=list)
    errors: list[str] = field(default_factory=list)  # a row or file that was omitted, and why


def store_corrections(corrections: Sequence[Correction], report: ImportReport) -> None:
    """Store each of `corrections` that no newer stored one supersedes, and update `report`."""
    hashes = [correction.hash for correction in corrections]
    stored_by_hash = store.group_by_hash(store.read_corrections(hashes))
    replaced: dict[Correction, None] = {}
    for correction in corrections:
        history = stored_by_hash[correction.hash]
        newer = [
            old for old in history if old.time >= correction.time and supersedes(old, correction)
        ]
        if any(get_label_keys(old.labels) == get_label_keys(correction.labels) for old in newer):
            report.duplicate_count += 1
            continue
        if any(old.time == correction.time for old in history):
            # The time of a stored decision with other labels: an exported row that was edited.
            correction = replace(correction, time=time_ns())
        elif newer:
            report.superseded.append(correction)
            continue
        older = (old for old in history if old.time < correction.time)
        replaced |= dict.fromkeys(old for old in older if supersedes(correction, old))
        report.added.append(correction)
    report.replaced += replaced
    if report.added:
        store.replace_corrections(report.replaced, report.added)
