"""A correction of a file outside the run changes only its near-duplicates."""

from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageDraw

from cvr_llm.classification.settings import ClassificationSettings
from cvr_llm.graphs.recognition import graph
from cvr_llm.storage import corrections, file_hashes
from cvr_llm.storage.corrections import Correction
from tests.helpers import get_sample_path

LABELS = ("circles", "cat", "rocket", "piano")


def draw_circles(path, seed):
    rng = np.random.default_rng(seed)
    image = Image.new("RGB", (224, 224), tuple(rng.integers(256, size=3)))
    for _ in range(rng.integers(2, 12)):
        color = tuple(rng.integers(256, size=3))
        ImageDraw.Draw(image).circle(tuple(rng.integers(224, size=2)), rng.integers(10, 60), color)
    image.save(path)


def predict_labels(directory, tags):
    context = (
        ClassificationSettings(tags=True, detector=False) if tags else ClassificationSettings()
    )
    rows = graph.invoke({"paths": [directory], "labels": LABELS}, context=context)["predictions"]
    return {Path(row["path"]).stem: row["tags"] if tags else [row["label"]] for row in rows}


@pytest.mark.parametrize("tags", [False, True])
def test_external_correction_changes_only_near_duplicates(tmp_path, tags):
    directory, corrected = tmp_path / "run", tmp_path / "corrected.png"
    directory.mkdir()
    draw_circles(corrected, seed=0)
    Image.open(corrected).resize((300, 300)).save(directory / "duplicate.png")
    for seed in range(1, 7):
        draw_circles(directory / f"circles-{seed}.png", seed)
    for name in ("cat", "rocket", "coffee", "astronaut"):
        Image.open(get_sample_path(name)).resize((224, 224)).save(directory / f"{name}.png")
    before = predict_labels(directory, tags)
    assert "piano" not in before["duplicate"]

    (digest,) = file_hashes.hash_files([str(corrected)])
    corrections.replace_corrections(
        [], [Correction(digest, str(corrected), ("piano",), LABELS, tags)]
    )

    assert predict_labels(directory, tags) == before | {"duplicate": ["piano"]}
