import tempfile
from collections import Counter
from pathlib import Path

from hypothesis import given
from hypothesis import strategies as st

from cvr_llm.errors import MediaError
from cvr_llm.indexing.indexer import Indexer
from cvr_llm.storage import file_hashes

CORRUPT = "corrupt"


@given(
    contents=st.lists(st.sampled_from(["a", "b", "c", CORRUPT, None])),
    batch_size=st.integers(1, 3),
    concurrency=st.integers(1, 3),
)
def test_each_content_is_computed_once(contents, batch_size, concurrency):
    """A content of None stands for a missing file."""
    store, computed, done_counts = {}, [], []

    def read_files(files):
        texts = [Path(path).read_text() for path, _ in files]
        computed.extend(texts)
        return [MediaError("Corrupt.") if text == CORRUPT else text for text in texts]

    indexer = Indexer(
        are_stored=lambda files: [content_hash in store for _, content_hash in files],
        compute=read_files,
        save=lambda file, text: store.update({file[1]: text}),
        batch_size=batch_size,
        concurrency=concurrency,
        ray_address=None,
        progress=lambda done_count, _: done_counts.append(done_count),
    )
    with tempfile.TemporaryDirectory() as directory:
        paths = [f"{directory}/{index}" for index in range(len(contents))]
        for path, content in zip(paths, contents, strict=True):
            if content:
                Path(path).write_text(content)
        outcomes = indexer.add_files(paths)
        assert done_counts == sorted(done_counts)
        assert max(done_counts, default=0) == len(paths)
        indexer.add_files(paths)
        for path, content, outcome in zip(paths, contents, outcomes, strict=True):
            if content in (CORRUPT, None):
                assert isinstance(outcome, MediaError)
            else:
                assert (outcome, store[outcome]) == (file_hashes.hash_file(path), content)
    expected = Counter(set(contents) - {CORRUPT, None})
    expected[CORRUPT] = 2 * contents.count(CORRUPT)  # Errors are not stored.
    assert Counter(computed) == expected
