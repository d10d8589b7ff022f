import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest

from cvr_llm.errors import FatalError
from cvr_llm.storage import corrections
from cvr_llm.storage.corrections import Correction

# Written by the first release that had corrections. Never regenerate it; add a new file.
FORMAT_1_DUMP = Path(__file__).with_name("corrections-1.sql")
WRITER_SCRIPT = """
import itertools, sys
from cvr_llm.storage.corrections import Correction, replace_corrections
for batch in itertools.count():
    hashes = [f"{sys.argv[1]} {batch} {index}" for index in range(50)]
    replace_corrections([], [Correction(digest, "", ("cat",)) for digest in hashes])
    print(batch, flush=True)
"""


def run_sql(script):
    corrections.get_database_path().parent.mkdir(exist_ok=True)
    with closing(sqlite3.connect(corrections.get_database_path())) as database:
        database.executescript(script)


def test_format_1_read_and_update():
    run_sql(FORMAT_1_DUMP.read_text())
    candidates = ("cat", "dög")
    expected = [
        Correction("a" * 64, "/photos/caf\udce9.jpg", ("dög",), candidates, False, "review", 1),
        Correction("b" * 64, "/photos/b.jpg", (), candidates, False, "sorted folder", 2),
        Correction("a" * 64, "/photos/a.jpg", ("ball", "grass"), (), True, "table", 3),
    ]
    assert corrections.read_corrections() == expected
    corrections.replace_corrections(expected[:1], [])
    assert corrections.read_corrections(["a" * 64]) == expected[2:]


def test_newer_or_corrupt_database_is_rejected_unchanged():
    run_sql(FORMAT_1_DUMP.read_text() + "PRAGMA user_version = 2;")
    for message in ("later release", "move the file away"):
        original_bytes = corrections.get_database_path().read_bytes()
        for operation in (
            corrections.read_corrections,
            lambda: corrections.replace_corrections([], [Correction("c", "", ())]),
        ):
            with pytest.raises(FatalError, match=message):
                operation()
        assert corrections.get_database_path().read_bytes() == original_bytes
        shutil.copy(__file__, corrections.get_database_path())


def test_killed_concurrent_writers_commit_atomically():
    command = [sys.executable, "-c", WRITER_SCRIPT]
    writers = {name: subprocess.Popen([*command, name], stdout=subprocess.PIPE) for name in "abc"}
    committed_hashes = set()
    for name, writer in writers.items():
        with writer:
            committed_hashes |= {f"{name} {int(writer.stdout.readline())} 49" for _ in range(3)}
            writer.kill()
    stored_hashes = [correction.hash for correction in corrections.read_corrections()]
    assert committed_hashes <= set(stored_hashes)
    assert len(stored_hashes) % 50 == 0
