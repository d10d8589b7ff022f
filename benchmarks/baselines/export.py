"""Export an open_clip model's two towers to ONNX and OpenVINO, as those runtimes' guides do."""

import argparse
import json
from pathlib import Path

import open_clip
import torch


def export_towers(model_name, output_directory):
    import openvino  # Not a dependency of the project.

    output_directory.mkdir(parents=True, exist_ok=True)
    model = open_clip.create_model_from_pretrained(model_name, return_transform=False).eval()
    tokenizer = open_clip.get_tokenizer(model_name)
    towers = {
        "vision": (model.visual, torch.zeros(2, 3, *model.visual.preprocess_cfg["size"])),
        "text": (model.text, tokenizer(["a cat", "a dog"])),
    }
    for name, (tower, example_input) in towers.items():
        path = output_directory / f"{name}.onnx"
        torch.onnx.export(
            tower,
            (example_input,),
            path,
            input_names=["input"],
            dynamic_axes={"input": {0: "batch"}},
            dynamo=False,
        )
        openvino.save_model(openvino.convert_model(path), path.with_suffix(".xml"))
    tokenizer.tokenizer.save_pretrained(output_directory)
    (output_directory / "preprocess.json").write_text(json.dumps(model.visual.preprocess_cfg))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="the directory of an open_clip checkpoint")
    parser.add_argument("output_directory", type=Path)
    args = parser.parse_args()
    export_towers(f"local-dir:{args.model}", args.output_directory)


if __name__ == "__main__":
    main()
