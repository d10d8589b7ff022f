"""Measure the time and memory of `find`, and of `classify` with new labels, by directory size.

Encoding so many files would take hours, so the files are empty, and the index is filled with
synthetic hashes and embeddings. The directory walk, `stat` calls, text tower and output are real.
"""

import argparse
import os
import tempfile
import time
from itertools import batched, pairwise
from pathlib import Path
from unittest.mock import patch

import numpy as np

from benchmarks.performance import timing
from benchmarks.reporting import print_row
from cvr_llm.arrays import l2_normalize
from cvr_llm.classification.settings import ClassificationSettings
from cvr_llm.storage import file_hashes

LABELS = ["cat", "dog", "car", "tree", "house", "boat", "bird", "chair", "apple", "shoe"]
FILES_PER_SUBDIRECTORY = 1000
BATCH_SIZE = 20_000


def create_indexed_files(directory, start, stop):
    """Create empty files numbered `start` to `stop`, each indexed near one of `LABELS`."""
    index, rng = ClassificationSettings().index, np.random.default_rng(start)
    label_embeddings, paths = index.clip.embed_texts(LABELS), []
    for number in range(start, stop):
        path = directory / f"{number // FILES_PER_SUBDIRECTORY:04}" / f"IMG_{number:07}.jpg"
        if number % FILES_PER_SUBDIRECTORY == 0:
            path.parent.mkdir(parents=True)
        path.touch()
        paths.append(str(path))
    time.sleep(0.1)  # The hash of a file that has only just changed is not cached.
    for batch in batched(paths, BATCH_SIZE, strict=False):
        with patch.object(file_hashes, "compute_content_hash", lambda _: rng.bytes(32).hex()):
            images = map(index.get_lazy_image, batch, file_hashes.hash_files(batch), strict=True)
        noise = l2_normalize(rng.random((len(batch), label_embeddings.shape[1]), np.float32) - 0.5)
        embeddings = l2_normalize(noise + rng.choice(label_embeddings, len(batch)) / 2)
        index.clip.save_embeddings(
            {image.key: row[None] for image, row in zip(images, embeddings, strict=True)}
        )


def report_size(directory, size):
    """Time both commands. Their texts contain `size`, so that no text embedding is cached."""
    cvr = timing.get_cvr_command()
    queries = [f"{size} of a {label}" for label in LABELS[: 3 if size <= 100_000 else 1]]
    find = timing.get_median(
        [timing.measure_command(*cvr, "find", query, directory) for query in queries]
    )
    labels = ",".join(f"{label} {size}" for label in LABELS)
    classify = timing.measure_command(
        *cvr, "classify", directory, "--labels", labels, "--out", directory.with_name("rows.csv")
    )
    cells = (f"{run.seconds:.1f} s | {run.peak_megabytes:.0f} MB" for run in (find, classify))
    print_row(f"{size:,}", *cells)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sizes", type=int, nargs="*", default=[100, 100_000], help="file counts")
    sizes = sorted(parser.parse_args().sizes)
    with tempfile.TemporaryDirectory() as temp_directory:
        os.environ["CVR_HOME"] = f"{temp_directory}/home"
        directory = Path(temp_directory, "photos")
        print_row("Files", "find", "Peak memory", "classify --out", "Peak memory")
        for previous_size, size in pairwise([0, *sizes]):
            create_indexed_files(directory, previous_size, size)
            report_size(directory, size)


if __name__ == "__main__":
    main()
