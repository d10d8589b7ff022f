"""Baseline zero-shot classification: open_clip with a DataLoader, in bfloat16 if the CPU has it."""

import argparse
import json
from pathlib import Path

import open_clip
import torch
from PIL import Image

BATCH_SIZE = 16
HAS_BFLOAT16 = any(map(torch.cpu.get_capabilities().get, ["avx512_bf16", "amx_bf16", "bf16"]))
DTYPE = torch.bfloat16 if HAS_BFLOAT16 else torch.float32


class ImageDataset(torch.utils.data.Dataset):
    def __init__(self, paths, transform):
        self.paths = paths
        self.transform = transform

    def __len__(self):
        return len(self.paths)

    def __getitem__(self, index):
        return self.transform(Image.open(self.paths[index]).convert("RGB"))


@torch.inference_mode()
def classify_images(model_name, paths, labels):
    """Return the index of each image's best label."""
    model, transform = open_clip.create_model_from_pretrained(model_name)
    model.eval().to(DTYPE)
    worker_count = 2 if len(paths) > 8 else 0
    dataset = ImageDataset(paths, transform)
    loader = torch.utils.data.DataLoader(dataset, BATCH_SIZE, num_workers=worker_count)
    images = torch.cat([model.encode_image(batch.to(DTYPE), normalize=True) for batch in loader])
    tokens = open_clip.get_tokenizer(model_name)([f"A photo of a {label}." for label in labels])
    texts = [model.encode_text(batch, normalize=True) for batch in tokens.split(BATCH_SIZE)]
    return (images.float() @ torch.cat(texts).float().T).argmax(dim=1)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="the directory of an open_clip checkpoint")
    parser.add_argument("directory", type=Path, help="searched recursively for *.jpg")
    parser.add_argument("labels", type=Path, help="JSON file with a list of labels")
    parser.add_argument("output", type=Path, help="JSON file for {path: label}")
    args = parser.parse_args()
    paths = sorted(map(str, args.directory.rglob("*.jpg")))
    labels = json.loads(args.labels.read_text())
    indices = classify_images(f"local-dir:{args.model}", paths, labels)
    predictions = {path: labels[index] for path, index in zip(paths, indices, strict=True)}
    args.output.write_text(json.dumps(predictions))


if __name__ == "__main__":
    main()
