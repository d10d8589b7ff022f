"""Edit a review's labels, and store the edits so that the same command restores them."""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from time import time_ns

from pydantic import TypeAdapter, ValidationError

from cvr_llm import config
from cvr_llm.classification.labels import get_label_key, validate_labels
from cvr_llm.classification.schemas import NONE_OF_THESE
from cvr_llm.errors import FatalError, InputError, summarize_error
from cvr_llm.paths import expand_user
from cvr_llm.storage.atomic import write_atomically
from cvr_llm.storage.corrections import Correction

# Each label with its descriptions, in order. The lists are empty if the review uses none.
type LabelList = dict[str, list[str]]


def normalize_label(name: str) -> str:
    """Return `name` as it is stored, or raise `InputError` if it cannot be a label."""
    if get_label_key(name) in ("", get_label_key(NONE_OF_THESE)):
        raise InputError(f'Invalid label "{name}": expected a name other than "{NONE_OF_THESE}".')
    return validate_labels([name])[0]


def find_label(label_list: LabelList, name: str) -> str | None:
    """Return the label that equals `name`, ignoring letter case, spaces and underscores."""
    return next(
        (label for label in label_list if get_label_key(label) == get_label_key(name)), None
    )


def append_label(label_list: LabelList, label: str) -> LabelList:
    """Return a copy of `label_list` with `label` last, or raise `InputError` if it exists."""
    if find_label(label_list, label):
        raise InputError(f'The label "{label}" exists already.')
    return label_list | {label: [label] if any(label_list.values()) else []}


def replace_label(label_list: LabelList, old: str, new: str | None) -> LabelList:
    """Return a copy with `old` renamed, or removed if `new` is None or another existing label."""
    result = {}
    for label, descriptions in label_list.items():
        if label != old:
            result[label] = descriptions
        elif new is not None and (new == old or new not in label_list):
            result[new] = [new] if descriptions == [old] else descriptions
    return result


def relabel_correction(correction: Correction, old: str, new: str | None) -> Correction | None:
    """Rename or remove `old` in `correction`. Return None if its only answer was removed."""

    def relabel(names: tuple[str, ...]) -> tuple[str, ...]:
        renamed = (new if get_label_key(name) == get_label_key(old) else name for name in names)
        return tuple(dict.fromkeys(name for name in renamed if name is not None))

    labels, candidates = relabel(correction.labels), relabel(correction.candidate_labels)
    # Empty `candidates` would turn "none of that label" into "none of any label".
    if (correction.candidate_labels and not candidates) or (
        correction.labels and not labels and not candidates
    ):
        return None
    if correction.labels and not labels and not correction.are_tags:
        return None
    # A changed answer is a new decision, so an export from before the rename cannot undo it.
    time = correction.time if labels == correction.labels else time_ns()
    return replace(correction, labels=labels, candidate_labels=candidates, time=time)


class LabelListStore:
    """The edited labels of one command, in a file that also serves as `--descriptions`.

    Args:
        paths: The reviewed files and directories.
        original: The labels that the command gives.
        are_tags: Whether the review has `--tags`.
    """

    def __init__(self, paths: Sequence[str], original: LabelList, are_tags: bool) -> None:
        self._original = original
        real_paths = sorted({str(Path(expand_user(path)).resolve()) for path in paths})
        key = json.dumps([real_paths, sorted(map(get_label_key, original)), are_tags])
        name = hashlib.sha256(key.encode()).hexdigest()[:16]
        self.path = config.get_data_directory() / "review-labels" / f"{name}.json"

    def load(self) -> LabelList:
        """Return the edited labels. Those of the command keep the command's descriptions."""
        try:
            stored = TypeAdapter(dict[str, list[str]]).validate_json(self.path.read_bytes())
        except FileNotFoundError:
            return self._original
        except (OSError, ValidationError) as error:
            raise FatalError(
                f"Cannot read the edited labels in {self.path} ({summarize_error(error)}):"
                " delete the file to start from the command's labels."
            ) from error
        if not any(self._original.values()):
            return {label: [] for label in stored}
        return {
            label: self._original.get(label) or descriptions or [label]
            for label, descriptions in stored.items()
        }

    def save(self, label_list: LabelList) -> None:
        """Write `label_list`, or delete the file if its labels are those of the command."""
        if list(label_list) == list(self._original):
            self.path.unlink(missing_ok=True)
            return
        with write_atomically(self.path) as temp_path:
            temp_path.write_text(json.dumps(label_list, indent=2), encoding="utf-8")
