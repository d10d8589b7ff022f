"""Log each file's answers, so that repeating an interrupted run skips the finished files."""

import json
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import batched
from pathlib import Path
from typing import cast, get_args

from langchain_core.load import dumps

from cvr_llm import config
from cvr_llm.agent.each.answerer import FileAnswerer
from cvr_llm.agent.each.state import EachSettings, Row
from cvr_llm.agent.progress import report_progress
from cvr_llm.agent.run_identity import describe_settings, fingerprint_resources
from cvr_llm.errors import FatalError, MediaError
from cvr_llm.indexing.indexer import HashedFile, Indexer, ProgressCallback
from cvr_llm.models.spec import is_endpoint_model
from cvr_llm.paths import expand_user
from cvr_llm.storage import cache
from cvr_llm.storage.key_value import unfinished_runs
from cvr_llm.storage.versions import VERSIONS

_CHUNK_SIZE = 1024  # the number of files whose rows are in memory together


class ResumableRun:
    """Runs `answerer` over files, and logs each file's rows under its content hash.

    Args:
        answerer: The questions and the settings.
        input_paths: The files and directories that the user named. A run over other paths has a
            separate log, which `delete_log` does not affect.
    """

    def __init__(self, answerer: FileAnswerer, input_paths: Sequence[str]) -> None:
        self._answerer = answerer
        scopes = sorted(set(map(_get_resume_scope, input_paths)))
        models = _build_model_identity(answerer.settings)
        request = answerer.questions, answerer.options, json.dumps(answerer.schema)
        self._key = cache.make_key(*request, scopes, models, VERSIONS)
        # A tool's results depend on its code and state, which no key can identify.
        self._is_resumable = not getattr(answerer.settings, "tools", None)

    def iter_file_rows(self, paths: Sequence[str]) -> Iterator[list[Row]]:
        """Yield each file's rows, in the order of `paths`."""
        task_name = "Extracting" if self._answerer.schema else "Asking"

        def report_chunk_progress(offset: int, done_count: int, _chunk_size: int) -> None:
            report_progress(task_name, offset + done_count, len(paths))

        for chunk_index, chunk in enumerate(batched(paths, _CHUNK_SIZE, strict=False)):
            progress = partial(report_chunk_progress, chunk_index * _CHUNK_SIZE)
            results = self._answer_chunk(chunk, progress)
            # Retry once each file that was unreadable, or that changed while it was processed.
            failed = [path for path, result in results.items() if isinstance(result, MediaError)]
            results |= self._answer_chunk(failed, lambda *_: None)
            for path in chunk:
                result = results[path]
                if isinstance(result, MediaError):
                    yield self._answerer.make_file_error_rows(path, result)
                else:
                    yield [cast(Row, {**row, "path": path}) for row in result]

    def delete_log(self) -> None:
        if self._is_resumable:
            unfinished_runs.delete_namespace(self._key)

    def _answer_chunk(
        self, paths: Sequence[str], progress: ProgressCallback
    ) -> dict[str, list[Row] | MediaError]:
        """Return the rows by path, or an error for a file that is unreadable or has changed."""
        # The log is read only once, since an identical concurrent run may delete it.
        rows_by_key: dict[str, list[Row]] = {}

        def load_logged_rows(files: Sequence[HashedFile]) -> list[bool]:
            keys = [_get_log_key(*file) for file in files]
            logged = unfinished_runs.get_many(self._key, keys if self._is_resumable else [])
            rows_by_key.update({key: json.loads(rows) for key, rows in logged.items()})
            return [key in rows_by_key for key in keys]

        def save_rows(file: HashedFile, rows: list[Row]) -> None:
            key = _get_log_key(*file)
            rows_by_key[key] = rows
            if self._is_resumable and not any(row["error"] for row in rows):
                unfinished_runs.save_value(self._key, key, json.dumps(rows))

        ray_address = self._answerer.settings.ray
        file_concurrency = self._answerer.file_concurrency
        indexer = Indexer[list[Row]](
            are_stored=load_logged_rows,
            compute=self._answerer.answer_files,
            save=save_rows,
            # A Ray worker runs one task at a time, so its concurrency must come from the batch.
            batch_size=file_concurrency if ray_address else 1,
            concurrency=1 if ray_address else file_concurrency,
            ray_address=ray_address,
            progress=progress,
        )
        try:
            outcomes = indexer.add_files(paths)
        except OSError as error:  # An unreadable input is an outcome, so the cause is another.
            raise FatalError(f"The run stopped ({error}): repeat it to resume.") from error
        return {
            path: rows_by_key[_get_log_key(path, outcome)] if isinstance(outcome, str) else outcome
            for path, outcome in zip(paths, outcomes, strict=True)
        }


def _get_log_key(path: str, content_hash: str) -> str:
    return cache.make_key(content_hash, Path(path).suffix)  # The suffix selects the decoder.


def _get_resume_scope(input_path: str) -> str:
    """Map a file to its directory's `*`, so that a glob with new matches still resumes."""
    path = Path(expand_user(input_path)).absolute()
    return str(path if path.is_dir() else path.parent / "*")


def _build_model_identity(settings: EachSettings) -> list[object]:
    """Return the settings, fingerprints and endpoints that must be unchanged to resume a log."""
    identity: list[object] = [
        describe_settings(settings, exclude={"ray", "tools"}),
        fingerprint_resources([settings]),
    ]
    for role in get_args(config.Role):
        model = getattr(settings, role)
        if not isinstance(model, str):
            identity.append(dumps(model))  # all parameters of a LangChain model, except secrets
        elif is_endpoint_model(model):
            identity.append(config.get_endpoint_url(role, model))
    return identity
