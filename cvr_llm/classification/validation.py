"""Reject invalid combinations of input and settings before any model is downloaded."""

import logging
from collections.abc import Sequence
from pathlib import Path

from cvr_llm import config
from cvr_llm.classification.schemas import NONE_OF_THESE, ClassificationInput
from cvr_llm.classification.settings import ClassificationSettings
from cvr_llm.classification.zero_shot.methods import METHODS
from cvr_llm.errors import InputError
from cvr_llm.storage import tables
from cvr_llm.storage.atomic import check_writable
from cvr_llm.storage.sorted_directory import sorting


def validate_destinations(request: ClassificationInput) -> None:
    """Raise `InputError` unless `out`, `sort_into` and `save_descriptions` may be written.

    Call this again just before writing, because a server's clients can edit the graph's state.
    """
    if request.out or request.sort_into or request.save_descriptions:
        config.check_not_server_mode("writes no files")
    if request.out:
        check_writable(Path(request.out), *tables.SUFFIXES)
    if request.vectors and Path(request.out or "").suffix.lower() not in (".parquet", ".jsonl"):
        raise InputError("--vectors needs a .parquet or .jsonl table: add --out FILE.parquet.")
    if request.save_descriptions:
        check_writable(Path(request.save_descriptions), ".json")
    if request.sort_into:
        sorting.check_sort_destination(Path(request.sort_into), request.paths)
    input_files = {
        Path(path).resolve()
        for path in (request.labels_file, request.descriptions)
        if isinstance(path, str)
    }
    for destination in (request.out, request.save_descriptions):
        if destination and Path(destination).resolve() in input_files:
            raise InputError(f"{destination} is also an input: write to another file.")


def validate_tag_settings(settings: ClassificationSettings) -> None:
    """Raise `InputError` if a setting needs `tags` but it is off, or conflicts with it."""
    changed = settings.model_dump(
        include={"threshold", "detector", "unsure_below"}, exclude_defaults=True
    )
    if not settings.tags:
        for name in ("detector", "threshold"):
            if name in changed:
                raise InputError(f"`{name}` applies only to tags: add --tags, or leave it out.")
    elif settings.method != "auto":
        raise InputError(
            f'Method "{settings.method}" is single-label: for tags, leave out the method.'
        )
    elif "unsure_below" in changed:
        raise InputError("--unsure-below does not apply to tags: use --threshold.")


def validate_method(
    request: ClassificationInput,
    settings: ClassificationSettings,
    labels: Sequence[str],
    *,
    multi_label: bool,
) -> None:
    """Raise `InputError` if `settings.method` cannot classify `request` with `labels`."""
    method = METHODS[settings.method]
    has_none_outcome = settings.allow_none or multi_label or len(labels) == 1
    needs_encoder = request.save_descriptions or request.examples or has_none_outcome
    if needs_encoder and not method.uses_encoder:
        raise InputError(
            'Method "viewer" only ranks two or more labels: for a single label,'
            " --save-descriptions, --examples or --allow-none, use auto."
        )
    if has_none_outcome and NONE_OF_THESE in map(str.casefold, labels):
        raise InputError(f'"{NONE_OF_THESE}" is already an outcome: remove it from the labels.')
    has_label_list = request.labels or request.labels_file
    if method.descriptions == "unused" and request.descriptions and has_label_list:
        logging.getLogger(__name__).warning(
            "The %s method uses no descriptions: leave out the method to use them.", settings.method
        )
    if settings.escalate or not method.uses_encoder:
        settings.get_model("viewer")  # Raises for an invalid model name or a missing API key.
