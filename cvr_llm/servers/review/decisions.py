"""Store the user's decisions as corrections, and undo changes. The results are the page's JSON."""

import os
from pathlib import Path
from typing import Any

import numpy as np

from cvr_llm.classification.corrections import repository
from cvr_llm.errors import InputError
from cvr_llm.servers.review import label_lists
from cvr_llm.servers.review.history import Change
from cvr_llm.servers.review.label_editing import switch_labels
from cvr_llm.servers.review.session import ReviewSession
from cvr_llm.storage.corrections import Correction, replace_corrections


def save_decisions(
    session: ReviewSession, answers: dict[str, list[str]], new_label: str | None = None
) -> dict[str, Any]:
    """Store `answers`, the labels by hash, after adding `new_label` to the list.

    Returns:
        The error of each changed file, which is skipped, and how many others were relabelled.
    """
    session.sync_corrections()
    skipped = session.check_content(answers)
    if len(skipped) == len(answers):
        return {"skipped": skipped, "followerCount": 0}
    label_list = session.label_list
    if new_label is not None and not label_lists.find_label(label_list, new_label):
        label_list = label_lists.append_label(label_list, label_lists.normalize_label(new_label))
    old_hashes, old_matrix = session.hashes, session.label_matrix
    with switch_labels(session, label_list) as previous_labels:
        if previous_labels:  # The files were listed again.
            skipped = session.check_content(answers)
            old_matrix = np.insert(old_matrix, -1, False, axis=1)
        hashes = [digest for digest in answers if digest not in skipped]
        added = [_build_correction(session, digest, answers[digest]) for digest in hashes]
        removed = repository.save_corrections(added)
    name = Path(added[0].path).name if len(added) == 1 else f"{len(added):,} files"
    addition = f" and the new label “{session.labels[-1]}”" if previous_labels else ""
    change = Change(f"the decision on {name}{addition}", added, removed, previous_labels, hashes)
    session.history.append(change)
    session.monitor.record_write(added, removed)
    session.update_predictions(hashes)
    new_matrix = session.label_matrix
    if previous_labels:
        common, old_rows, new_rows = np.intersect1d(old_hashes, session.hashes, return_indices=True)
        old_hashes = common.tolist()
        old_matrix, new_matrix = old_matrix[old_rows], new_matrix[new_rows]
    relabelled = {old_hashes[row] for row in np.flatnonzero((old_matrix != new_matrix).any(axis=1))}
    return {"skipped": skipped, "followerCount": len(relabelled - set(hashes))}


def undo_change(session: ReviewSession) -> dict[str, Any] | None:
    """Revert the last change, if any, except on files that another process has decided since."""
    if not session.history:
        return None
    session.sync_corrections()
    change = session.history[-1]
    superseded = change.find_superseded_hashes()
    restored = [removed for removed in change.removed if removed.hash not in superseded]
    with switch_labels(session, change.previous_labels or session.label_list):
        replace_corrections(change.added, restored)
    session.history.pop()
    session.monitor.record_write(restored, change.added)
    hashes = [digest for digest in change.decided_hashes if digest in session.paths]
    if change.previous_labels:
        session.reload_corrections()
    else:
        session.update_predictions(hashes)
    return {"description": change.description, "ids": hashes, "supersededCount": len(superseded)}


def _build_correction(session: ReviewSession, digest: str, names: list[str]) -> Correction:
    labels = tuple(session.task.labels)
    outcomes = sorted(set(map(session.get_outcome_index, names)))
    selected = tuple(labels[index] for index in outcomes if index < len(labels))
    if len(selected) > 1 and not session.settings.tags:
        raise InputError(f"Expected one label, got {len(selected)}: review with --tags.")
    path = os.path.abspath(session.paths[digest])  # noqa: PTH100 (keeps links)
    return Correction(digest, path, selected, labels, session.settings.tags, "review")
