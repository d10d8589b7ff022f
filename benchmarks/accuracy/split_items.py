"""Split an items file into a tuning and a reporting file that share no image."""

import argparse
import random
from pathlib import Path

from cvr_llm.storage.items import read_items


def split_by_image(items):
    """Return {"tuning": items, "reporting": items}, with half of the images in each."""
    image_names = sorted({Path(item.images[0]).name for item in items})
    random.Random(0).shuffle(image_names)
    tuning_names = set(image_names[: len(image_names) // 2])
    return {
        "tuning": [item for item in items if Path(item.images[0]).name in tuning_names],
        "reporting": [item for item in items if Path(item.images[0]).name not in tuning_names],
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("items", type=Path, help="the items file to split")
    parser.add_argument("output_directory", type=Path)
    args = parser.parse_args()
    args.output_directory.mkdir(parents=True, exist_ok=True)
    dataset_name = args.items.absolute().parent.name
    for split, items in split_by_image(read_items(args.items)).items():
        lines = (item.model_dump_json(exclude_defaults=True) + "\n" for item in items)
        (args.output_directory / f"{dataset_name}-{split}.jsonl").write_text("".join(lines))


if __name__ == "__main__":
    main()
