"""A pool's exemplars and embeddings, in SQLite. The search indexes are derived from them."""

import json
import sqlite3
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from pydantic import Field

from cvr_llm.arrays import FloatArray
from cvr_llm.questions import Question
from cvr_llm.storage.cache import make_key
from cvr_llm.storage.database import open_user_database

_SCHEMA_VERSION = 1
# An answer that this many images share, such as "yes", identifies none of them.
_MIN_GENERIC_ANSWER_IMAGES = 3
# `fact` is key-value metadata, `exemplar.pictures` is one hash of all of an exemplar's images,
# and `shows` has a row for each image of each exemplar.
_SCHEMA = f"""
    BEGIN;
    CREATE TABLE fact (name TEXT PRIMARY KEY, value TEXT);
    CREATE TABLE exemplar (
        key TEXT PRIMARY KEY, id TEXT, answer TEXT, pictures TEXT, record TEXT, vector BLOB
    );
    CREATE INDEX by_id ON exemplar (id);
    CREATE INDEX by_answer ON exemplar (answer, pictures);
    CREATE TABLE shows (
        picture TEXT, key TEXT REFERENCES exemplar ON DELETE CASCADE, PRIMARY KEY (picture, key)
    );
    CREATE INDEX by_key ON shows (key);
    PRAGMA user_version = {_SCHEMA_VERSION};
    COMMIT;
"""
_SELECT_GOLD = "SELECT key FROM exemplar WHERE key = ? AND json_extract(record, '$.gold')"


class Exemplar(Question):
    """A question with its image descriptions and its answer, for use as a few-shot example."""

    has_captions = True

    images: list[str] = Field(default=[], alias="pictures")  # content hashes
    id: str
    answer: str
    choice: list[int] = []  # indices of the chosen options or images
    gold: bool = False  # whether `answer` is ground truth, and not a model's prediction

    @property
    def key(self) -> str:
        return get_question_key(self)

    def to_item(self) -> dict[str, object]:
        """Return the exemplar as a line of an items file."""
        ground_truth = {"answer": self.choice} if self.choice else {"references": [self.answer]}
        # The hashes let another pool exclude it from questions about the same images.
        tags = {"tags": {"pictures": json.dumps(self.visual_inputs)}}
        return self.model_dump(exclude={"answer", "choice", "images"}) | ground_truth | tags


type Entry = tuple[Exemplar, FloatArray]  # with its unit embedding [dimensions]


def get_question_key(question: Question) -> str:
    """Return the stored key of `question`, whose images must be content hashes."""
    return make_key(
        question.question, sorted(question.options), question.pick, sorted(question.visual_inputs)
    )


@contextmanager
def open_records(path: Path) -> Iterator[RecordStore]:
    """Open or create the database at `path`. The caller must hold the pool's lock."""
    with open_user_database(path, _SCHEMA, _SCHEMA_VERSION) as database:
        database.execute("PRAGMA foreign_keys = ON")
        yield RecordStore(database)


class RecordStore:
    """The queries on one pool's database."""

    def __init__(self, database: sqlite3.Connection) -> None:
        self._database = database

    def get_metadata(self, name: str) -> str | None:
        """Return the value of "revision", "encoder" or "encoder name", or None if it is unset."""
        return next(iter(self._fetch_column("SELECT value FROM fact WHERE name = ?", name)), None)

    def is_empty(self) -> bool:
        return not self._fetch_column("SELECT key FROM exemplar LIMIT 1")

    def count_exemplars(self) -> int:
        return int(self._fetch_column("SELECT count(*) FROM exemplar")[0])

    def add_exemplars(self, entries: Sequence[Entry], metadata: dict[str, str]) -> None:
        """Insert `entries`, replacing those with equal keys. A prediction never replaces gold."""
        with self._database as database:
            for exemplar, embedding in entries:
                key = exemplar.key
                if not exemplar.gold and self._fetch_column(_SELECT_GOLD, key):
                    continue
                exemplar = exemplar.model_copy(update={"id": self._get_unique_id(exemplar)})
                images_key = make_key(sorted(exemplar.visual_inputs))
                record = exemplar.model_dump_json(by_alias=True)
                row = (key, exemplar.id, _normalize_answer(exemplar.answer), images_key, record)
                database.execute(
                    "INSERT OR REPLACE INTO exemplar VALUES (?, ?, ?, ?, ?, ?)",
                    (*row, embedding.astype("<f4").tobytes()),
                )
                image_rows = [(image_hash, key) for image_hash in exemplar.visual_inputs]
                database.executemany("INSERT OR IGNORE INTO shows VALUES (?, ?)", image_rows)
            self._update_metadata(metadata)

    def remove_exemplars(self, ids: Sequence[str]) -> None:
        """Delete the exemplars with `ids`."""
        with self._database as database:
            database.executemany("DELETE FROM exemplar WHERE id = ?", [(id_,) for id_ in ids])
            self._update_metadata({})

    def get_exemplar(self, key: str) -> Exemplar:
        (record,) = self._fetch_column("SELECT record FROM exemplar WHERE key = ?", key)
        return Exemplar.model_validate_json(record)

    def __iter__(self) -> Iterator[Entry]:
        """Yield each exemplar and its embedding by key, which is independent of insertion order."""
        for row in self._database.execute("SELECT record, vector FROM exemplar ORDER BY key"):
            yield Exemplar.model_validate_json(row[0]), np.frombuffer(row[1], "<f4")

    def find_leaking_keys(self, question: Question) -> set[str]:
        """Return the keys of the exemplars that would leak the answer to `question`.

        Those either share an image with it, or rule out one of its options by having that option
        as the answer for another image.
        """
        keys = set()
        for image_hash in question.visual_inputs:
            keys.update(self._fetch_column("SELECT key FROM shows WHERE picture = ?", image_hash))
        for option in map(_normalize_answer, question.options):
            query = "SELECT DISTINCT pictures FROM exemplar WHERE answer = ? LIMIT ?"
            image_count = len(self._fetch_column(query, option, _MIN_GENERIC_ANSWER_IMAGES))
            if image_count < _MIN_GENERIC_ANSWER_IMAGES:
                keys.update(self._fetch_column("SELECT key FROM exemplar WHERE answer = ?", option))
        return keys

    def _get_unique_id(self, exemplar: Exemplar) -> str:
        """Append part of the key to an id that another exemplar has, as from another file."""
        query = "SELECT key FROM exemplar WHERE id = ? AND key != ?"
        is_taken = self._fetch_column(query, exemplar.id, exemplar.key)
        return f"{exemplar.id}#{exemplar.key[:6]}" if is_taken else exemplar.id

    def _update_metadata(self, metadata: dict[str, str]) -> None:
        """Store `metadata` and a new revision, which invalidates the search indexes."""
        rows = [*metadata.items(), ("revision", uuid.uuid4().hex)]
        self._database.executemany("INSERT OR REPLACE INTO fact VALUES (?, ?)", rows)

    def _fetch_column(self, query: str, *values: object) -> list[str]:
        return [row[0] for row in self._database.execute(query, values)]


def _normalize_answer(text: str) -> str:
    return " ".join(text.casefold().split())
