"""Baseline zero-shot classification in ONNX Runtime or OpenVINO, with the towers of export.py.

It does not import torch, and runs one batch per core, which is fastest in both runtimes.
"""

import argparse
import json
import os
import string
from concurrent.futures import ThreadPoolExecutor
from itertools import batched
from pathlib import Path

import numpy as np
from PIL import Image
from tokenizers import Tokenizer

BATCH_SIZE = 4
CONTEXT_LENGTH = 64
REMOVE_PUNCTUATION = str.maketrans("_", " ", string.punctuation.replace("_", ""))


def load_onnxruntime_tower(path):
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(path.with_suffix(".onnx"), options)
    return lambda batch: session.run(None, {"input": batch})[0]


def load_openvino_tower(path):
    """OpenVINO selects bfloat16 automatically if the CPU has it."""
    import openvino

    options = {"PERFORMANCE_HINT": "THROUGHPUT", "NUM_STREAMS": os.cpu_count()}
    model = openvino.compile_model(path.with_suffix(".xml"), "CPU", options)
    return lambda batch: model.create_infer_request().infer(batch)[0]


LOADERS = {"onnxruntime": load_onnxruntime_tower, "openvino": load_openvino_tower}


def compute_embeddings(tower, preprocess, inputs):
    """Return unit-length embeddings. [len(inputs), d]"""

    def embed_batch(batch):
        return tower(np.stack(list(map(preprocess, batch))))

    with ThreadPoolExecutor(os.cpu_count()) as executor:
        outputs = executor.map(embed_batch, batched(inputs, BATCH_SIZE, strict=False))
        embeddings = np.concatenate(list(outputs))
    return embeddings / np.linalg.norm(embeddings, axis=1, keepdims=True)


def classify_images(load_tower, export_directory, paths, labels):
    """Return the index of each image's best label."""
    config = json.loads((export_directory / "preprocess.json").read_text())
    mean, std = 255 * np.float32([config["mean"], config["std"]])
    tokenizer = Tokenizer.from_file(str(export_directory / "tokenizer.json"))
    tokenizer.enable_padding(length=CONTEXT_LENGTH)

    def load_pixels(path):
        image = Image.open(path).convert("RGB").resize(config["size"], Image.Resampling.BICUBIC)
        return ((np.asarray(image) - mean) / std).transpose(2, 0, 1)

    def tokenize_label(label):
        return tokenizer.encode(f"A photo of a {label}.".translate(REMOVE_PUNCTUATION).lower()).ids

    images = compute_embeddings(load_tower(export_directory / "vision"), load_pixels, paths)
    texts = compute_embeddings(load_tower(export_directory / "text"), tokenize_label, labels)
    return (images @ texts.T).argmax(axis=1)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runtime", choices=LOADERS)
    parser.add_argument("export_directory", type=Path, help="the output of export.py")
    parser.add_argument("directory", type=Path, help="searched recursively for *.jpg")
    parser.add_argument("labels", type=Path, help="JSON file with a list of labels")
    parser.add_argument("output", type=Path, help="JSON file for {path: label}")
    args = parser.parse_args()
    paths = sorted(map(str, args.directory.rglob("*.jpg")))
    labels = json.loads(args.labels.read_text())
    indices = classify_images(LOADERS[args.runtime], args.export_directory, paths, labels)
    predictions = {path: labels[index] for path, index in zip(paths, indices, strict=True)}
    args.output.write_text(json.dumps(predictions))


if __name__ == "__main__":
    main()
