"""Seeded samples of visual questions, in a tuning and a reporting split that share no image."""

import random
import zlib
from pathlib import Path

from benchmarks.accuracy.split_items import split_by_image
from benchmarks.inputs import read_jsonl
from cvr_llm.evals.metrics import contains_reference
from cvr_llm.storage.items import read_items

QUESTIONS_DIRECTORY = Path(__file__).with_name("questions")
# For each mix, the relative weights of its datasets.
MIXES = {
    "choice": {"aokvqa": 6, "pope": 4, "vsr": 3, "valse": 4, "mmstar": 2, "ai2d": 1},
    "open": {"sroie": 4, "coco-count": 3, "daquar": 3, "mmvet": 2},
    "charts": {"chartqa": 1},
    "hard": {"k-viscuit": 9, "cartoon-match": 5, "admire": 1},
}


def sample_items(data_directory, mix, split, size):
    """Return up to `size` pairs of a dataset name and an item.

    A larger sample includes a smaller one.

    Args:
        mix: A key of `MIXES`, or "own" for the model-labelled questions in this repository,
            which are paired with their skill.
        split: "tuning" or "reporting".
    """
    if mix == "own":
        items = read_items(QUESTIONS_DIRECTORY / f"everyday-{split}.jsonl")[:size]
        return [(item.skill, _rebase_images(item, data_directory)) for item in items]
    sample, total_weight = [], sum(MIXES[mix].values())
    for name, weight in MIXES[mix].items():
        items = read_items(data_directory / name / "items.jsonl")
        if mix == "hard":
            items = split_by_image(items)[split]
        else:
            items = [item for item in items if get_split(item.images[0]) == split]
        random.Random(0).shuffle(items)
        if name == "sroie":  # Keep a receipt's questions together, so that fewer need OCR.
            images = [item.images[0] for item in items]
            items.sort(key=lambda item: images.index(item.images[0]))
        sample += [(name, item) for item in items[: size * weight // total_weight]]
    return sample


def sample_open_items(data_directory, split, size):
    """Return the A-OKVQA and POPE items of a "choice" sample, with their options removed.

    The references are the correct option and A-OKVQA's direct answers.
    """
    rows = read_jsonl(data_directory / "aokvqa" / "items.jsonl")
    direct_answers = {row["id"]: row["direct_answers"] for row in rows}
    open_items = []
    for name, item in sample_items(data_directory, "choice", split, size):
        if name in ("aokvqa", "pope"):
            references = [item.options[item.answer[0]], *direct_answers.get(item.id, [])]
            open_items.append(item.model_copy(update={"options": [], "references": references}))
    return open_items


def get_pope_object(pope_item):
    """Return X from POPE's question "Is there a X in the image?"."""
    return pope_item.question.split(" ", 3)[3].partition(" in the")[0]


def is_correct(item, result):
    if item.is_open:
        return contains_reference(result["answer"], item.references)
    return sorted(result["choice"]) == sorted(item.answer)


def get_split(image_path):
    """Choose a split by file name, so that datasets that share an image agree on its split."""
    return "tuning" if zlib.crc32(Path(image_path).name.encode()) % 2 else "reporting"


def _rebase_images(item, data_directory):
    relative_paths = (
        Path(path).relative_to(QUESTIONS_DIRECTORY.absolute()) for path in item.images
    )
    images = [str(data_directory / path) for path in relative_paths]
    return item.model_copy(update={"images": images})
