"""Time `ask --each` against a loop over a transformers pipeline with the same viewer.

Both get one yes/no question about COCO photographs, of which up to half show no person.
"""

import json
import random
import re
import tempfile
from pathlib import Path

from benchmarks.arguments import create_parser
from benchmarks.inputs import read_jsonl
from benchmarks.performance import timing
from cvr_llm import config
from cvr_llm.models import hub

QUESTION = "Is there a person in this picture? Answer yes or no."
TILINGS = ("one", "default")


def link_photographs(data_directory, size, output_directory):
    """Link `size` photographs into `output_directory`, and return {link: expected answer}."""
    items_path = data_directory / "coco-tags" / "items.jsonl"
    rows = read_jsonl(items_path)
    random.Random(0).shuffle(rows)
    negatives = [row for row in rows if "person" not in row["labels"]][: size // 2]
    positives = [row for row in rows if "person" in row["labels"]][: size - len(negatives)]
    output_directory.mkdir()
    expected = {}
    for row in negatives + positives:
        link = output_directory / Path(row["image"]).name
        link.symlink_to(items_path.parent / row["image"])
        expected[str(link)] = "yes" if "person" in row["labels"] else "no"
    return expected


def score_answers(answers, expected):
    matches = [re.search(r"\b(yes|no)\b", answers[path].lower()) for path in expected]
    return timing.format_agreement([match and match[1] for match in matches], expected.values())


def compare_each(data_directory, size, tilings, temp_directory):
    viewer = hub.fetch_model(config.get_default_model("viewer").removeprefix("hf:"))
    directory = temp_directory / "photos"
    expected = link_photographs(data_directory, size, directory)
    ask_command = [*timing.get_cvr_command(), "ask"]
    first_run = timing.measure_command(*ask_command, "sample:cat", "-q", "What is this?")
    print(f"First run, with any model conversion: {first_run.seconds:.1f} s")
    timing.clear_cached_results()

    rows_path = temp_directory / "rows.jsonl"
    cvr = timing.measure_command(
        *ask_command, directory, "--each", "-q", QUESTION, "--out", rows_path
    )
    answers = {row["path"]: row["answer"] for row in read_jsonl(rows_path)}
    cvr.accuracy = score_answers(answers, expected)

    timing.print_comparison_header()
    answers_path = temp_directory / "answers.json"
    command = [*timing.get_baseline_command("each"), viewer, directory, QUESTION, answers_path]
    for tiling in tilings:
        baseline = timing.measure_command(*command, *(["--one-tile"] if tiling == "one" else []))
        baseline.accuracy = score_answers(json.loads(answers_path.read_text()), expected)
        timing.print_comparison(f"{len(expected)} photographs; tiling: {tiling}", baseline, cvr)


def main():
    parser = create_parser(__doc__)
    parser.add_argument("--size", type=int, default=100, help="number of photographs")
    parser.add_argument(
        "--tiling",
        nargs="+",
        choices=TILINGS,
        default=TILINGS,
        help="the pipeline's tiles per image: one, as in cvr, or its default of up to 17",
    )
    parser.add_argument("--converted", type=Path, help="a directory of ONNX exports to reuse")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as temp_directory:
        home_directory = Path(temp_directory, "home")
        timing.set_empty_home(home_directory, args.converted and args.converted.resolve())
        compare_each(args.data, args.size, args.tiling, Path(temp_directory))


if __name__ == "__main__":
    main()
