"""Baseline for `ask`: a transformers pipeline that answers one request at a time.

Each line of stdin is {"images": [path, ...], "text": "..."}. Each line of stdout is a JSON string.
"""

import argparse
import json
import sys

import torch
from transformers import pipeline

# The default is the checkpoint's bfloat16, which is far slower if the CPU must emulate it.
DTYPE = torch.bfloat16 if torch.cpu.get_capabilities().get("avx512_bf16") else torch.float32


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="an image-text-to-text model")
    parser.add_argument("max_tokens", type=int, help="the maximum length of a reply")
    parser.add_argument("--one-tile", action="store_true", help="turn image splitting off")
    args = parser.parse_args()
    generate = pipeline("image-text-to-text", args.model, dtype=DTYPE)
    if args.one_tile:
        generate.processor.image_processor.do_image_splitting = False
    for request in map(json.loads, sys.stdin):
        content = [{"type": "image", "path": path} for path in request["images"]]
        content.append({"type": "text", "text": request["text"]})
        messages = [{"role": "user", "content": content}]
        (reply,) = generate(text=messages, max_new_tokens=args.max_tokens, return_full_text=False)
        print(json.dumps(reply["generated_text"]), flush=True)


if __name__ == "__main__":
    main()
