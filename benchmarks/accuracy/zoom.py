"""Measure the effect of zooming on open questions about large images.

No data set here has large photographs. Each image is therefore upscaled, where zooming can only
hurt, and also pasted into a corner of a texture twice its size, where zooming should help.
"""

import argparse
import random
import sys
import tempfile
from pathlib import Path
from unittest.mock import patch

from PIL import Image

from benchmarks.accuracy import question_sets
from benchmarks.accuracy.answers import answer_items
from benchmarks.reporting import format_accuracy, format_paired_difference, print_row
from cvr_llm.agent.reasoning.auto import grounding


def upscale_image(image, _texture, _rng):
    return image.resize((2 * image.width, 2 * image.height))


def paste_in_corner(image, texture, rng):
    canvas = texture.resize((2 * image.width, 2 * image.height))
    canvas.paste(image, (rng.choice([0, image.width]), rng.choice([0, image.height])))
    return canvas


def transform_items(items, transform, texture_paths, output_directory):
    """Return copies of `items` whose images are the results of `transform`."""
    rng = random.Random(0)
    transformed_items = []
    for item in items:
        image = Image.open(item.images[0]).convert("RGB")
        texture = Image.open(rng.choice(texture_paths)).convert("RGB")
        path = output_directory / f"{transform.__name__}-{item.id}.bmp"
        transform(image, texture, rng).save(path)
        transformed_items.append(item.model_copy(update={"images": [str(path)]}))
    return transformed_items


def grade_items(items):
    return list(map(question_sets.is_correct, items, answer_items("auto", items), strict=True))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the directory of data sets")
    parser.add_argument("split", choices=["tuning", "reporting"], help="the split to sample from")
    parser.add_argument("size", type=int, help="the number of questions to sample")
    args = parser.parse_args()

    items = question_sets.sample_open_items(args.data.absolute(), args.split, args.size)
    items = [item for item in items if len(item.references) > 1]
    texture_paths = sorted((args.data / "dtd10").rglob("*.jpg"))
    print_row("Transform", "Questions", "Without zoom", "With zoom", "Difference")
    for transform in (upscale_image, paste_in_corner):
        with tempfile.TemporaryDirectory() as directory:
            large_items = transform_items(items, transform, texture_paths, Path(directory))
            with_zoom = grade_items(large_items)
            with patch.object(grounding, "_MIN_ZOOM_SIDE", sys.maxsize):
                without_zoom = grade_items(large_items)
        print_row(
            transform.__name__,
            len(items),
            format_accuracy(without_zoom),
            format_accuracy(with_zoom),
            format_paired_difference(with_zoom, without_zoom),
        )


if __name__ == "__main__":
    main()
