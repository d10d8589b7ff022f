"""Create the task that the settings `tags` and `moments` select."""

import logging
from collections.abc import Sequence
from pathlib import Path

from cvr_llm.classification.few_shot.examples import find_example_files
from cvr_llm.classification.labels import (
    get_label_descriptions,
    get_label_key,
    read_descriptions,
    read_labels,
    validate_labels,
)
from cvr_llm.classification.schemas import ClassificationInput
from cvr_llm.classification.settings import ClassificationSettings
from cvr_llm.classification.tasks.base import ClassificationTask
from cvr_llm.classification.tasks.multi_label import MultiLabelTask
from cvr_llm.classification.tasks.single_label import SingleLabelTask
from cvr_llm.classification.tasks.temporal import TemporalTask
from cvr_llm.classification.validation import validate_method
from cvr_llm.errors import InputError

_MAX_LOGGED_LABELS = 8


def create_task(
    settings: ClassificationSettings,
    labels: Sequence[str] = (),
    descriptions: Sequence[Sequence[str]] = (),
    examples_directory: str | None = None,
) -> ClassificationTask:
    """Return the task for `settings`, with labels that are already resolved."""
    task_class: type[ClassificationTask] = SingleLabelTask
    if settings.moments:
        task_class = TemporalTask
    elif settings.tags:
        task_class = MultiLabelTask
    return task_class(settings, labels, descriptions, examples_directory)


def prepare_task(
    request: ClassificationInput, settings: ClassificationSettings
) -> ClassificationTask:
    """Validate `request`, read its labels and descriptions, and return the task.

    Raises:
        InputError: The input or the settings are invalid. No model has been downloaded yet.
    """
    create_task(settings).validate_options(request)
    labels, descriptions = _resolve_labels(request, settings)
    task = create_task(settings, labels, descriptions, request.examples)
    validate_method(request, settings, labels, multi_label=task.is_multi_label)
    return task


def _resolve_labels(
    request: ClassificationInput, settings: ClassificationSettings
) -> tuple[list[str], list[list[str]]]:
    """Return the labels and their descriptions.

    Without a list, the keys of the descriptions are the labels. Every subdirectory of the
    examples is a label too.
    """
    descriptions = request.descriptions
    if isinstance(descriptions, str):
        descriptions = read_descriptions(Path(descriptions))
    if request.labels and request.labels_file:
        raise InputError("Pass either labels or a labels file, not both.")
    listed = read_labels(Path(request.labels_file)) if request.labels_file else request.labels
    example_files = find_example_files(request.examples, settings)
    labels = validate_labels(listed or descriptions or example_files)
    label_keys = set(map(get_label_key, labels))
    labels += [name for name in example_files if get_label_key(name) not in label_keys]

    preview = " | ".join(labels[:_MAX_LOGGED_LABELS])
    if len(labels) > _MAX_LOGGED_LABELS:
        preview += " | ..."
    logging.getLogger(__name__).info("Labels (%d): %s", len(labels), preview)

    if descriptions is None:
        return labels, []
    # The default of `sentences` limits only generated descriptions.
    max_count = settings.sentences if "sentences" in settings.model_fields_set else None
    return labels, [texts[:max_count] for texts in get_label_descriptions(labels, descriptions)]
