"""Model names, input generators and process helpers that many tests share."""

import json
import socket
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from cvr_llm.cli.input_paths import resolve_sample

SMALL_REASONER = "hf:HuggingFaceTB/SmolLM2-135M-Instruct"
SMALL_VIEWER = "hf:HuggingFaceTB/SmolVLM-256M-Instruct"
CLIP = "timm/vit_base_patch32_clip_224.openai"
SIGLIP = "timm/ViT-B-16-SigLIP2"
REMOTE_MODEL_FLAGS = ("--reasoner", "openai:fake", "--captioner", "openai:fake")
COLOURS = ("red", "green", "blue")


def get_executable_path(name):
    """Return the path of a script in the current virtual environment."""
    return str(Path(sys.executable).with_name(name))


def get_sample_path(name):
    """Return the path of the photograph `sample:<name>`."""
    return resolve_sample(f"sample:{name}")


def write_solid_image(path, colour="red", seed=0):
    """Write a 32x32 image of `colour`, with noise so that each `seed` gives another hash."""
    noise = np.random.default_rng(seed).integers(0, 24, (32, 32, 3))
    pixels = np.abs(np.asarray(Image.new("RGB", (32, 32), colour), int) - noise)
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels.astype(np.uint8)).save(path)
    return str(path)


def write_text_image(path, lines, height=None):
    """Write evenly spaced `lines` of black text on white. A tab starts a second column."""
    height = height or 60 * len(lines) + 40
    image, font = Image.new("RGB", (800, height), "white"), ImageFont.load_default(28)
    for index, line in enumerate(lines):
        top = 20 + index * (height - 40) // len(lines)
        for column, text in enumerate(line.split("\t")):
            ImageDraw.Draw(image).text((30 + 500 * column, top), text, "black", font)
    image.save(path)
    return str(path)


def write_items(directory, count):
    """Write an items file of `count` questions whose correct option is the first, "red"."""
    rows = [
        {
            "id": f"item-{index}",
            "images": [Path(write_solid_image(directory / f"secret-{index}.png", seed=index)).name],
            "question": f"What colour is tile {index}?",
            "options": ["red", "green", "blue", "a very pale yellow"],
            "answer": [0],
        }
        for index in range(count)
    ]
    (directory / "items.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    return directory / "items.jsonl"


def write_class_directories(directory, images_per_class=2):
    """Write one subdirectory of solid images for each of `COLOURS`."""
    for colour in COLOURS:
        for index in range(images_per_class):
            write_solid_image(directory / colour / f"{colour}-{index}.png", colour, index)
    return directory


def find_free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


@contextmanager
def run_server(command, port, log_path, **popen_options):
    """Start `command`, wait until it listens on `port` of 127.0.0.1, and yield its URL."""
    with log_path.open("w") as output:
        process = subprocess.Popen(command, stdout=output, stderr=output, **popen_options)
    try:
        deadline = time.monotonic() + 240
        while True:
            with socket.socket() as connection:
                if connection.connect_ex(("127.0.0.1", port)) == 0:
                    break
            assert process.poll() is None, log_path.read_text()
            assert time.monotonic() < deadline, log_path.read_text()
            time.sleep(0.2)
        yield f"http://127.0.0.1:{port}"
    finally:
        process.kill()
        process.wait()
