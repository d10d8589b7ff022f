"""Baseline for `classify --moments`: decode every frame, and give open_clip one per second."""

import argparse
import json
from itertools import batched
from pathlib import Path

import av
import open_clip
import torch

BATCH_SIZE = 16


def sample_frames(path):
    """Yield the frame at the middle of each second."""
    with av.open(path) as video:
        stream, next_time = video.streams.video[0], 0.5
        stream.thread_type = "AUTO"
        for frame in video.decode(stream):
            if frame.time >= next_time:
                next_time += 1
                yield frame.to_image()


@torch.inference_mode()
def classify_seconds(model_name, video_path, labels):
    model, transform = open_clip.create_model_from_pretrained(model_name)
    model.eval()
    prompts = [f"A video of a person {label}." for label in labels]
    texts = model.encode_text(open_clip.get_tokenizer(model_name)(prompts), normalize=True)
    indices = []
    for batch in batched(map(transform, sample_frames(video_path)), BATCH_SIZE, strict=False):
        images = model.encode_image(torch.stack(batch), normalize=True)
        indices += (images @ texts.T).argmax(dim=1).tolist()
    return [labels[index] for index in indices]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="the directory of an open_clip checkpoint")
    parser.add_argument("video")
    parser.add_argument("labels", type=Path, help="JSON file with a list of labels")
    parser.add_argument("output", type=Path, help="JSON file for the label of each second")
    args = parser.parse_args()
    labels = json.loads(args.labels.read_text())
    predictions = classify_seconds(f"local-dir:{args.model}", args.video, labels)
    args.output.write_text(json.dumps(predictions))


if __name__ == "__main__":
    main()
