"""The state of `cvr review`: the files, their current predictions, and the undo history."""

import logging
import os
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from cvr_llm.cancellation import CancelScope
from cvr_llm.classification.corrections import repository
from cvr_llm.classification.corrections.resolver import CorrectionResolver
from cvr_llm.classification.label_descriptions import generate_descriptions
from cvr_llm.classification.labels import get_label_key, join_labels
from cvr_llm.classification.schemas import NONE_OF_THESE, ClassificationInput, normalize_path_inputs
from cvr_llm.classification.settings import ClassificationSettings
from cvr_llm.classification.tasks.base import group_by_media_type
from cvr_llm.classification.tasks.factory import prepare_task
from cvr_llm.errors import InputError
from cvr_llm.indexing.file_index import find_input_files
from cvr_llm.progress import TaskProgressCallback
from cvr_llm.servers.review.history import Change, StoreMonitor
from cvr_llm.servers.review.label_lists import LabelList, LabelListStore
from cvr_llm.servers.review.prediction_table import PredictionTable
from cvr_llm.storage import corrections, file_hashes


class ReviewSession:
    """Holds the predictions that `cvr classify` would make. It is not thread-safe.

    Files are identified by content hash. `inputs` are further fields of `ClassificationInput`.

    Attributes:
        revision: Increases with each change.
        hashes: The readable files, in the row order of `label_matrix` and `confidences`.
        paths: The path of each of `hashes`.
        known_paths: By hash, an ordered set of the paths that have had this content.
        failures: The error message of each unreadable file, by path.
        corrected: The files' corrections, as examples, by hash.
        unlisted_labels: By hash, the corrected labels that are not in `labels`.
    """

    def __init__(
        self,
        paths: Sequence[str],
        labels: Sequence[str] = (),
        settings: ClassificationSettings | None = None,
        progress: TaskProgressCallback = lambda *_: None,
        **inputs: Any,
    ) -> None:
        self.settings = settings or ClassificationSettings()
        if self.settings.escalate or self.settings.method == "viewer":
            raise InputError("A review uses only the encoder: leave out --method viewer.")
        self.revision = 0
        self.history: list[Change] = []
        self.monitor = StoreMonitor()
        self.known_paths: defaultdict[str, dict[str, None]] = defaultdict(dict)
        self._progress = progress
        inputs = normalize_path_inputs({"paths": list(paths), "labels": list(labels), **inputs})
        self._load_files(ClassificationInput(**inputs))
        self.original_labels = self.labels
        self.label_store = LabelListStore(paths, self.label_list, self.settings.tags)
        if list(edited_labels := self.label_store.load()) != self.labels:
            self.load_labels(edited_labels)
            message = "Restored the labels as they were edited on the page: %s"
            logging.getLogger(__name__).info(message, join_labels(self.labels))

    @property
    def labels(self) -> list[str]:
        return list(self.task.labels)

    @property
    def label_list(self) -> LabelList:
        descriptions = self.task.descriptions or [[] for _ in self.labels]
        return dict(zip(self.labels, map(list, descriptions), strict=True))

    def get_outcome_index(self, label: str) -> int:
        """Return the column of `label` in `label_matrix`."""
        outcomes = [*self.labels, NONE_OF_THESE]
        if label in outcomes:
            return outcomes.index(label)
        if (key := get_label_key(label)) in (keys := list(map(get_label_key, outcomes))):
            return keys.index(key)
        raise InputError(f'"{label}" is not a label: add it first.')

    def check_content(self, hashes: Iterable[str]) -> dict[str, str]:
        """Return an error for each of `hashes` that no file still has. Update `paths` to match."""
        errors = {}
        for digest in hashes:
            if digest not in self.known_paths:
                raise InputError(f"No file under review has the hash {digest!r}: reload the page.")
            paths = list(reversed(self.known_paths[digest]))
            intact_paths = (path for path in paths if file_hashes.hash_files([path]) == [digest])
            if digest in self.paths and (intact_path := next(intact_paths, None)):
                self.paths[digest] = intact_path
            else:
                errors[digest] = f"{Path(paths[0]).name}: {describe_file_change(paths[0])}"
        return errors

    def load_labels(self, label_list: LabelList) -> None:
        """List and score the files again, with `label_list`."""
        descriptions = label_list if any(label_list.values()) else None
        update = {"labels": list(label_list), "labels_file": None, "descriptions": descriptions}
        self._load_files(self.request.model_copy(update=update))

    def sync_corrections(self) -> None:
        """Apply the corrections that other processes have stored or deleted."""
        if self.monitor.poll_changes():
            self.reload_corrections()

    def reload_corrections(self) -> None:
        """Read all corrections from the store again, and update the predictions."""
        self.monitor.poll_changes()
        self.corrected = repository.load_run_examples(self.paths, self.resolver, self._context)
        keys = set(map(get_label_key, self.labels))
        self.unlisted_labels = {
            correction.hash: [name for name in correction.labels if get_label_key(name) not in keys]
            for correction in corrections.read_corrections(self.hashes)
            if self.resolver.matches_label_list(correction)
        }
        self.update_predictions([])

    def update_predictions(self, changed_hashes: Sequence[str]) -> None:
        """Read the corrections of `changed_hashes` again, and refit the few-shot learner."""
        for digest in changed_hashes:
            self.corrected.pop(digest, None)
        paths = {digest: self.paths[digest] for digest in changed_hashes}
        self.corrected |= repository.load_file_examples(paths, self.resolver, self._context)
        examples = {example.hash: example for example in self._context.examples} | self.corrected
        for table in self.tables:
            table.apply_examples(examples)
        self.label_matrix = np.concatenate([table.label_matrix for table in self.tables])
        self.confidences = np.concatenate([table.confidences for table in self.tables])
        self.is_decided = np.concatenate([table.is_decided for table in self.tables])
        self.revision += 1

    def _load_files(self, request: ClassificationInput) -> None:
        """List, index and score the files. If that raises, the session is unchanged."""
        with CancelScope() as scope, scope.activate():  # Ctrl-C also stops the worker threads.
            task = prepare_task(request, self.settings)
            files = find_input_files(request.paths, self.settings.frame_folders)
            if task.method.descriptions == "required" and not task.descriptions:
                descriptions = generate_descriptions(task.labels, self.settings, self._progress)
                task = replace(task, descriptions=descriptions)
            indexed = task.index_files(files, self._progress)
        paths = group_by_media_type(indexed)
        contexts = task.create_contexts(paths, self._progress)
        tables = [PredictionTable(context, paths[context.media_type]) for context in contexts]
        if not any(table.hashes for table in tables):
            raise InputError(f"No file in {request.paths[0]} can be read: see `cvr classify`.")

        self.request, self.task, self.indexed = request, task, indexed
        self.tables = [table for table in tables if table.hashes]
        self.hashes = [digest for table in self.tables for digest in table.hashes]
        read_errors = {digest: error for table in tables for digest, error in table.errors.items()}
        self.paths: dict[str, str] = {}
        self.failures: dict[str, str] = {}
        for path, digest, result in zip(files, indexed["hashes"], indexed["rankings"], strict=True):
            if error := result.get("error") or read_errors.get(digest):
                self.failures[path] = error
            else:
                self.paths[digest] = path
                self.known_paths[digest][path] = None
        self._context = contexts[0]  # Any context serves to load corrections.
        self.resolver = CorrectionResolver(self.labels, self.settings)
        self.reload_corrections()


def describe_file_change(path: str) -> str:
    change = "replaced" if os.path.lexists(path) else "deleted or moved"
    return f"The file was {change} after it was labelled."
