"""Accuracy and time of the `read` tool on SROIE receipts: upright, rotated, and at a baseline.

A rotated receipt is skewed by up to 5 degrees and turned by a multiple of 90. A total is correct
if one line holds both the reference amount and a label such as "total". Another field is correct
if the text holds its reference, ignoring case, spaces and punctuation.
"""

import argparse
import json
import os
import random
import re
import subprocess
import sys
import time
from collections import defaultdict
from pathlib import Path
from tempfile import TemporaryDirectory

from PIL import Image
from scipy.stats import binomtest

REPOSITORY = Path(__file__).resolve().parents[2]
TOTAL_LABEL = re.compile(r"total|amount|amt|due|nett", re.IGNORECASE)


def parse_arguments():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="directory with items.jsonl and images/")
    parser.add_argument("--baseline", type=Path, help="checkout to compare with, upright only")
    parser.add_argument("--split", choices=["validation", "test"], default="test")
    parser.add_argument("--count", type=int, default=20, help="number of receipts")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--threads", type=int, default=-1, help="ONNX Runtime threads; -1 is all")
    parser.add_argument("--out", type=Path, help="JSON file for the text of every receipt")
    parser.add_argument("--worker", action="store_true", help=argparse.SUPPRESS)
    return parser.parse_args()


def load_receipts(arguments):
    """Return {image path: {field: reference}} for a seeded sample of the split."""
    fields = defaultdict(dict)
    for line in (arguments.data / "items.jsonl").read_text().splitlines():
        item = json.loads(line)
        fields[arguments.data.resolve() / item["images"][0]][item["subset"]] = item["references"][0]
    paths = sorted(path for path in fields if "total" in fields[path])
    paths = paths[arguments.split == "test" :: 2]
    sample = random.Random(arguments.seed).sample(paths, arguments.count)
    return {path: fields[path] for path in sample}


def rotate_receipts(paths, output_directory, seed):
    generator, rotated_paths = random.Random(seed), []
    for path in paths:
        angle = generator.uniform(-5, 5) + 90 * generator.randrange(4)
        image = Image.open(path).convert("RGB")
        rotated_paths.append(output_directory / f"{path.stem}.png")
        rotated = image.rotate(angle, Image.Resampling.BICUBIC, expand=True, fillcolor="white")
        rotated.save(rotated_paths[-1])
    return rotated_paths


def run_checkout(checkout, paths, arguments):
    """Read `paths` with the code in `checkout`, in a new process with an empty cache."""
    with TemporaryDirectory() as home:
        variables = {"PYTHONPATH": str(checkout), "CVR_HOME": home, "ORT_DISABLE_TELEMETRY": "1"}
        process = subprocess.run(
            [
                sys.executable,
                __file__,
                arguments.data,
                "--worker",
                f"--threads={arguments.threads}",
            ],
            input=json.dumps(list(map(str, paths))),
            env=os.environ | variables,
            stdout=subprocess.PIPE,
            text=True,
            check=True,
        )
    return json.loads(process.stdout)


def run_worker(thread_count):
    import rapidocr

    from cvr_llm.tools.read import read

    engine_class = rapidocr.RapidOCR
    threads = {"EngineConfig.onnxruntime.intra_op_num_threads": thread_count}
    rapidocr.RapidOCR = lambda params: engine_class(params=params | threads)
    paths = json.load(sys.stdin)
    read.invoke({"image": paths[0], "region": [0, 0, 1, 0.2]})  # Loads the models.
    cpu_start, wall_start = time.process_time(), time.perf_counter()
    texts = [read.invoke({"image": path}) for path in paths]
    cpu_time, wall_time = time.process_time() - cpu_start, time.perf_counter() - wall_start
    json.dump({"texts": texts, "cpu_time": cpu_time, "wall_time": wall_time}, sys.stdout)


def has_total(text, reference):
    amount = re.escape(re.sub(r"[^\d.]", "", reference))
    lines = filter(TOTAL_LABEL.search, text.replace(",", "").splitlines())
    return any(re.search(rf"(?<!\d){amount}(?!\d)", line) for line in lines)


def has_field(text, reference):
    return re.sub(r"\W", "", reference.casefold()) in re.sub(r"\W", "", text.casefold())


def format_proportion(outcomes):
    low, high = binomtest(sum(outcomes), len(outcomes)).proportion_ci(method="wilson")
    return f"{sum(outcomes)} of {len(outcomes)} (95% CI {low:.0%} to {high:.0%})"


def print_results(results, receipts):
    for name, result in results.items():
        pairs = list(zip(result["texts"], receipts.values(), strict=True))
        totals = [has_total(text, fields["total"]) for text, fields in pairs]
        others = [
            has_field(text, reference)
            for text, fields in pairs
            for field, reference in fields.items()
            if field != "total"
        ]
        print(
            f"{name}: totals {format_proportion(totals)}; other fields {format_proportion(others)};"
            f" CPU {result['cpu_time']:.1f} s; wall {result['wall_time']:.1f} s"
        )
    if baseline := results.get("baseline"):
        for clock in ("cpu_time", "wall_time"):
            print(f"upright / baseline, {clock}: {results['upright'][clock] / baseline[clock]:.2f}")


def main():
    arguments = parse_arguments()
    if arguments.worker:
        run_worker(arguments.threads)
        return
    receipts = load_receipts(arguments)
    results = {"upright": run_checkout(REPOSITORY, receipts, arguments)}
    if arguments.baseline:
        results["baseline"] = run_checkout(arguments.baseline.resolve(), receipts, arguments)
    with TemporaryDirectory() as directory:
        rotated_paths = rotate_receipts(receipts, Path(directory), arguments.seed)
        results["rotated"] = run_checkout(REPOSITORY, rotated_paths, arguments)
    print_results(results, receipts)
    if arguments.out:
        arguments.out.write_text(json.dumps(results, indent=1))


if __name__ == "__main__":
    main()
