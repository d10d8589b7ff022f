"""`corrections add DIR`: convert the files that a user moved in a sorted tree to corrections."""

import os
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime
from itertools import chain
from pathlib import Path

from cvr_llm.classification.corrections.merge import ImportReport, store_corrections
from cvr_llm.classification.labels import get_label_key
from cvr_llm.classification.schemas import NONE_OF_THESE
from cvr_llm.errors import InputError
from cvr_llm.storage.corrections import Correction
from cvr_llm.storage.file_names import get_directory_name
from cvr_llm.storage.sorted_directory import journal
from cvr_llm.storage.sorted_directory.journal import Placement, SortRecord
from cvr_llm.storage.sorted_directory.reconciliation import (
    Reconciliation,
    get_top_directory,
    reconcile_journal,
)
from cvr_llm.storage.sorted_directory.sorting import lock_directory


def import_moves(directory: Path, extra_labels: Sequence[str] = ()) -> ImportReport:
    """Store a correction for each file that was moved to another label's directory.

    Args:
        directory: A sorted directory, or a subdirectory of one to limit the import to.
        extra_labels: Labels to accept besides those that the directory was sorted by.
    """
    scope = directory.resolve()
    root = _find_root(scope)
    report = ImportReport()
    with lock_directory(root):
        reconciliation = reconcile_journal(root)
        sorts = journal.read_sorts(root) or [_infer_sort(reconciliation, extra_labels)]
        latest_sorts = {label: sort for sort in sorts for label in sort.labels}
        directory_labels = {
            placement.path.parent.name: placement.label
            for placement in reconciliation.intact
            if not placement.is_pinned
        }
        renamed = _find_renamed_directories(root, reconciliation)
        report.warnings += [
            f'Not stored: the directory of "{label}" is now "{name}", which corrects no file.'
            for name, label in renamed.items()
        ]
        moves: defaultdict[tuple[str, SortRecord], list[tuple[Placement, str]]] = defaultdict(list)
        for placement in sorted(reconciliation.intact, key=lambda placement: placement.time):
            if placement.moved_to is None or not placement.path.is_relative_to(scope):
                continue
            sort = latest_sorts.get(placement.label, sorts[-1])
            name = directory_labels.get(placement.moved_to, placement.moved_to)
            label = _match_label(name, [*sort.labels, *extra_labels, NONE_OF_THESE])
            if placement.moved_to in renamed and placement.moved_to not in directory_labels:
                report.warnings.append(
                    f'Not stored: {placement.path}, because "{name}" is a renamed directory, so'
                    " its label is ambiguous. List the file and its label in a table."
                )
            elif label is None:
                report.warnings.append(
                    f'Not stored: {placement.path}, because "{name}" is not a label.'
                    " If it should be one, give it in --labels."
                )
            elif not _match_label(placement.label, [label]):
                moves[placement.hash, sort].append((placement, label))
        corrections = [_build_correction(group, sort) for (_, sort), group in moves.items()]
        # Stored first: if the process is killed here, the next import finds the same moves.
        store_corrections(corrections, report)
        report.warnings += map(_describe_replacement, report.replaced)
        processed = []
        for placement, label in chain(*moves.values()):
            # A file below the top-level directory is pinned, so that later sorts leave it there.
            is_pinned = placement.path.parent != root / str(placement.moved_to)
            processed.append(replace(placement, label=label, moved_to=None, is_pinned=is_pinned))
        journal.record_changes(root, added=processed)
    _report_edited_copies(scope, reconciliation, report)
    return report


def _describe_replacement(old: Correction) -> str:
    """Name a decision that a move replaced, since timestamps give only the latest possible time."""
    decision_time = datetime.fromtimestamp(old.time / 1e9).astimezone()
    return (
        f'Replaced "{", ".join(old.labels) or NONE_OF_THESE}" for {old.path}, decided on'
        f" {decision_time:%F %R}: the timestamps of the moved copy and its directory are later."
    )


def _find_root(directory: Path) -> Path:
    for candidate in (directory, *directory.parents):
        if os.path.isfile(candidate / journal.FILE_NAME):  # noqa: PTH113 (never raises)
            return candidate
    raise InputError(f"{directory} was not made by --sort-into: give it as --examples.")


def _infer_sort(reconciliation: Reconciliation, labels: Sequence[str]) -> SortRecord:
    """Reconstruct the label list, which the first release did not record."""
    placed_labels = dict.fromkeys(
        placement.label for placement in [*reconciliation.intact, *reconciliation.missing]
    )
    placed_labels.pop(NONE_OF_THESE, None)
    return SortRecord(tuple(labels or placed_labels), are_tags=False)


def _match_label(name: str, labels: Sequence[str]) -> str | None:
    """Return the label that is `name`, or else the one whose directory has that name."""
    key = get_label_key(name)
    matches = [label for label in labels if get_label_key(label) == key]
    matches = matches or [
        label for label in labels if get_label_key(get_directory_name(label)) == key
    ]
    return matches[0] if matches else None


def _build_correction(moves: list[tuple[Placement, str]], sort: SortRecord) -> Correction:
    """Combine `moves`: (placement, new label) pairs with one content hash, oldest first."""
    newest, newest_label = moves[-1]
    new_labels = [label for _, label in moves] if sort.are_tags else [newest_label]
    labels = tuple(dict.fromkeys(label for label in new_labels if label != NONE_OF_THESE))
    old_labels = [placement.label for placement, _ in moves if placement.label != NONE_OF_THESE]
    # A move to another tag says nothing about the file's other tags.
    other_labels = () if sort.are_tags and labels else sort.labels
    candidate_labels = tuple(dict.fromkeys([*other_labels, *old_labels, *labels]))
    path = str(newest.source)
    return Correction(
        newest.hash, path, labels, candidate_labels, sort.are_tags, "move", newest.time
    )


def _find_renamed_directories(root: Path, reconciliation: Reconciliation) -> dict[str, str]:
    """Map each top-level directory with files of a renamed label directory to that label."""
    renamed = {}
    for placement in reconciliation.intact:
        name = get_top_directory(root, placement.path)
        is_renamed = placement.is_pinned and placement.moved_to is None
        if is_renamed and not _match_label(name, [placement.label]):
            renamed[name] = placement.label
    return renamed


def _report_edited_copies(
    scope: Path, reconciliation: Reconciliation, report: ImportReport
) -> None:
    """Add an error to `report` for each copy that was both moved and edited."""
    missing = {
        placement.path.name: placement
        for placement in reconciliation.missing
        if not os.path.lexists(placement.path)
    }
    for path in reconciliation.untracked:
        if (original := missing.get(path.name)) and path.is_relative_to(scope):
            report.errors.append(
                f"{path}: it is an edited copy or another file, since its content differs from"
                f" {original.source}. List that file and its label in a table."
            )
