"""Baseline for `classify --tags`: open_clip on five crops, and transformers' DETR.

A label's score is its best crop's cosine, standardized over the labels, plus the logit of the
detector's best box if it has that class. Both models get their default input size.
"""

import argparse
import json
from pathlib import Path

import open_clip
import torch
from PIL import Image
from torchvision.transforms.functional import five_crop
from transformers import AutoImageProcessor, AutoModelForObjectDetection

BATCH_SIZE = 16
CROP_FRACTION = 0.6
HAS_BFLOAT16 = any(map(torch.cpu.get_capabilities().get, ["avx512_bf16", "amx_bf16", "bf16"]))
DTYPE = torch.bfloat16 if HAS_BFLOAT16 else torch.float32


@torch.inference_mode()
def score_images(encoder_name, detector_name, paths, labels):
    """Yield each image's scores [labels]. Images of different sizes would need padding to batch."""
    encoder, transform = open_clip.create_model_from_pretrained(encoder_name)
    encoder.eval().to(DTYPE)
    tokens = open_clip.get_tokenizer(encoder_name)([f"A photo of a {label}." for label in labels])
    texts = [encoder.encode_text(batch, normalize=True) for batch in tokens.split(BATCH_SIZE)]
    texts = torch.cat(texts).float()
    processor = AutoImageProcessor.from_pretrained(detector_name)
    detector = AutoModelForObjectDetection.from_pretrained(detector_name, dtype=DTYPE)
    class_ids = torch.tensor([detector.config.label2id.get(label, -1) for label in labels])

    for path in paths:
        image = Image.open(path).convert("RGB")
        crop_size = [round(CROP_FRACTION * side) for side in (image.height, image.width)]
        *corners, _ = five_crop(image, crop_size)
        crops = torch.stack([transform(crop) for crop in (image, *corners)]).to(DTYPE)
        cosines = (encoder.encode_image(crops, normalize=True).float() @ texts.T).amax(dim=0)
        logits = detector(**processor(image, return_tensors="pt").to(DTYPE)).logits[0].float()
        presence = logits.softmax(dim=1).amax(dim=0).logit(eps=1e-6)[class_ids]
        yield (cosines - cosines.mean()) / cosines.std() + presence.where(class_ids >= 0, 0)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("encoder", help="the directory of an open_clip checkpoint")
    parser.add_argument("detector", help="the directory of a DETR checkpoint")
    parser.add_argument("directory", type=Path, help="searched recursively for *.jpg")
    parser.add_argument("labels", type=Path, help="JSON file with a list of labels")
    parser.add_argument("output", type=Path, help="JSON Lines file for each path and its scores")
    args = parser.parse_args()
    paths = sorted(map(str, args.directory.rglob("*.jpg")))
    labels = json.loads(args.labels.read_text())
    all_scores = score_images(f"local-dir:{args.encoder}", args.detector, paths, labels)
    with args.output.open("w") as file:
        for path, scores in zip(paths, all_scores, strict=True):
            row = {"path": path, "scores": dict(zip(labels, scores.tolist(), strict=True))}
            print(json.dumps(row), file=file)


if __name__ == "__main__":
    main()
