"""A named pool of exemplars, safe to share between threads and processes."""

import random
import re
import shutil
import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Literal, Protocol

from cvr_llm import config
from cvr_llm.arrays import FloatArray
from cvr_llm.errors import CvrError, FatalError, InputError, summarize_error
from cvr_llm.questions import Question
from cvr_llm.retrieval.pools.records import Exemplar, RecordStore, get_question_key, open_records

if TYPE_CHECKING:
    from cvr_llm.retrieval.pools.hybrid_index import HybridIndex

RetrievalMode = Literal["hybrid", "text", "multimodal", "random"]

_RECORDS_FILE = "records.sqlite"
_open_indexes: dict[Path, HybridIndex] = {}


class EncoderIdentity(Protocol):
    """The attributes that a pool stores of the model that computed its embeddings."""

    name: str
    fingerprint: str


def list_pool_names() -> list[str]:
    """Return the sorted names of the pools in the data directory."""
    return sorted(
        path.parent.name for path in config.get_data_directory().glob(f"pools/*/{_RECORDS_FILE}")
    )


class ExemplarPool:
    """A persistent set of few-shot exemplars, with hybrid retrieval over them."""

    def __init__(self, name: str) -> None:
        """`name` is an identifier or, except in server mode, the absolute path of a directory."""
        self.name = name
        if re.fullmatch(r"\w[\w.-]{0,99}", name):
            self._directory = config.get_data_directory() / "pools" / name
        elif Path(name).is_absolute() and not config.is_server_mode():
            self._directory = Path(name)
        else:
            raise InputError(f'"{name}" cannot name a pool: use letters, digits, ".", "-" and "_".')

    def exists(self) -> bool:
        return (self._directory / _RECORDS_FILE).exists()

    def __len__(self) -> int:
        if not self.exists():
            return 0
        with self._open_records() as records:
            return records.count_exemplars()

    def get_encoder_name(self) -> str | None:
        """Return the model that computed the embeddings, or None if nothing was ever added."""
        with self._open_records() as records:
            return records.get_metadata("encoder name")

    def list_exemplars(self) -> list[Exemplar]:
        """Return every exemplar, sorted by id."""
        with self._open_records() as records:
            return sorted((exemplar for exemplar, _ in records), key=lambda exemplar: exemplar.id)

    def check_encoder(self, encoder: EncoderIdentity) -> None:
        """Raise InputError if the pool has embeddings from other weights than `encoder`'s."""
        if self.exists():
            with self._open_records() as records:
                self._check_encoder(records, encoder)

    def add_exemplars(
        self, entries: Sequence[tuple[Exemplar, FloatArray]], encoder: EncoderIdentity
    ) -> None:
        """Store exemplars with their unit embeddings, shape [dimensions], from `encoder`."""
        with self._open_records() as records:
            self._check_encoder(records, encoder)
            if records.get_metadata("encoder") != encoder.fingerprint:
                self._delete_indexes()
            metadata = {"encoder": encoder.fingerprint, "encoder name": encoder.name}
            records.add_exemplars(entries, metadata)

    def remove_exemplars(self, ids: Sequence[str]) -> None:
        """Delete the exemplars with `ids`. If any id is unknown, raise InputError instead."""
        with self._open_records() as records:
            if unknown_ids := set(ids) - {exemplar.id for exemplar, _ in records}:
                raise InputError(
                    f'Pool "{self.name}" has no "{min(unknown_ids)}": nothing was removed.'
                )
            records.remove_exemplars(ids)

    def delete(self) -> None:
        """Delete the whole pool."""
        with self._open_records():
            self._delete_indexes()
            (self._directory / _RECORDS_FILE).unlink()

    def search_exemplars(
        self,
        question: Question,
        embedding: FloatArray | None,
        *,
        k: int = 4,
        alpha: float = 1.0,
        retrieval: RetrievalMode = "hybrid",
        seed: int = 0,
    ) -> list[tuple[Exemplar, float | None]]:
        """Return the `k` exemplars most similar to `question`, best first, with their scores.

        Exemplars that would leak the answer are excluded.

        Args:
            question: The query. Its images must be content hashes.
            embedding: Its unit embedding, shape [dimensions]. Unused for "text" and "random".
            k: The maximum number of results.
            alpha: The weight of the embedding similarity in "hybrid". That of the text is 1.
            retrieval: The ranking. "multimodal" uses only embeddings, and "random" has no scores.
            seed: Seeds "random", together with the question.
        """
        with self._open_records() as records:
            if k == 0 or records.is_empty():
                return []
            index, excluded_keys = self._get_index(records), records.find_leaking_keys(question)
            results: Sequence[tuple[str, float | None]]
            if retrieval == "random":
                count = min(len(index.keys), k + len(excluded_keys))
                sampled_keys = random.Random(f"{seed} {get_question_key(question)}").sample(
                    index.keys, count
                )
                results = [(key, None) for key in sampled_keys if key not in excluded_keys][:k]
            else:
                weights = {"hybrid": (alpha, 1.0), "text": (0.0, 1.0), "multimodal": (1.0, 0.0)}
                results = index.find_top_k(
                    embedding, question.retrieval_text, weights[retrieval], k, excluded_keys
                )
            return [(records.get_exemplar(key), score) for key, score in results]

    def _get_index(self, records: RecordStore) -> HybridIndex:
        """Return this process's open index, reloading it if the records have changed."""
        from cvr_llm.retrieval.pools.hybrid_index import HybridIndex

        index = _open_indexes.get(self._directory)
        if index is None or index.revision != records.get_metadata("revision"):
            self._close_index()
            try:
                index = HybridIndex(self._directory, records)
            except CvrError:
                raise
            except Exception:  # The index files or Chroma's are corrupt.
                self._delete_indexes()
                index = HybridIndex(self._directory, records)
            _open_indexes[self._directory] = index
        return index

    def _close_index(self) -> None:
        if index := _open_indexes.pop(self._directory, None):
            index.close()

    def _delete_indexes(self) -> None:
        self._close_index()
        for name in ("index", "chroma"):
            shutil.rmtree(self._directory / name, ignore_errors=True)

    def _check_encoder(self, records: RecordStore, encoder: EncoderIdentity) -> None:
        if not records.is_empty() and records.get_metadata("encoder") != encoder.fingerprint:
            stored_name = records.get_metadata("encoder name")
            raise InputError(
                f'Pool "{self.name}" was encoded by {stored_name}, whose weights'
                f" are not those of {encoder.name}: use that encoder, or another pool."
            )

    @contextmanager
    def _open_records(self) -> Iterator[RecordStore]:
        """Hold the pool's inter-process lock and open its database."""
        from filelock import FileLock

        try:
            self._directory.mkdir(parents=True, exist_ok=True)
            path = self._directory / _RECORDS_FILE
            with FileLock(self._directory / "lock"), open_records(path) as records:
                yield records
        except (OSError, sqlite3.Error) as error:
            raise FatalError(
                f"Cannot use the pool in {self._directory} ({summarize_error(error)}):"
                " check the free disk space, and that the directory is writable."
            ) from error
