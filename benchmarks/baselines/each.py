"""Baseline for `ask --each`: a loop over a transformers pipeline."""

import argparse
import json
from pathlib import Path

import torch
from transformers import pipeline

# Emulated bfloat16 is far slower than float32.
DTYPE = torch.bfloat16 if torch.cpu.get_capabilities().get("avx512_bf16") else torch.float32


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="an image-text-to-text model")
    parser.add_argument("directory", type=Path, help="a directory of images")
    parser.add_argument("question")
    parser.add_argument("output", type=Path, help="JSON file for {path: answer}")
    parser.add_argument("--one-tile", action="store_true", help="turn image splitting off")
    args = parser.parse_args()
    generate = pipeline("image-text-to-text", model=args.model, dtype=DTYPE)
    if args.one_tile:
        generate.processor.image_processor.do_image_splitting = False
    answers = {}
    for path in sorted(args.directory.iterdir()):
        content = [{"type": "image", "image": str(path)}, {"type": "text", "text": args.question}]
        messages = [{"role": "user", "content": content}]
        (reply,) = generate(text=messages, max_new_tokens=16, return_full_text=False)
        answers[str(path)] = reply["generated_text"]
    args.output.write_text(json.dumps(answers))


if __name__ == "__main__":
    main()
