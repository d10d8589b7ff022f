"""Measure how often the viewer rewrites follow-ups correctly, and changes independent questions.

The follow-ups are model-written. The independent questions come from data sets, and each is
asked after the previous item's question and answer.
"""

import argparse
import json
from itertools import pairwise
from pathlib import Path

from cvr_llm.agent.reasoning.follow_ups import rewrite_follow_up
from cvr_llm.agent.reasoning.settings import ReasoningSettings
from cvr_llm.parallel import map_ordered
from cvr_llm.storage.items import read_items

FOLLOW_UPS_PATH = Path(__file__).with_name("questions") / "follow-ups.jsonl"


def rewrite_samples(samples):
    """Return a pair of each sample and its rewritten question."""
    viewer = ReasoningSettings().get_model("viewer")
    return map_ordered(
        lambda sample: (sample, rewrite_follow_up(viewer, sample["before"], sample["question"])),
        samples,
    )


def get_gold_answer(item):
    return item.options[item.answer[0]] if item.options else item.references[0]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the directory of data sets")
    parser.add_argument("size", type=int, nargs="?", default=40, help="questions per data set")
    args = parser.parse_args()

    samples = [json.loads(line) for line in FOLLOW_UPS_PATH.read_text().splitlines()]
    errors = [
        (sample["question"], rewrite)
        for sample, rewrite in rewrite_samples(samples)
        if not all(word in rewrite.lower() for word in sample["needs"])
    ]
    print(
        f"Follow-ups: {len(samples) - len(errors)} of {len(samples)} correct", *errors, sep="\n  "
    )

    for dataset in ("aokvqa", "daquar"):
        items = read_items(args.data / dataset / "items.jsonl")[: args.size + 1]
        samples = [
            {"before": [previous.question, get_gold_answer(previous)], "question": item.question}
            for previous, item in pairwise(items)
        ]
        changes = [
            (sample["question"], rewrite)
            for sample, rewrite in rewrite_samples(samples)
            if rewrite != sample["question"]
        ]
        print(f"{dataset}: {len(changes)} of {len(samples)} changed", *changes, sep="\n  ")


if __name__ == "__main__":
    main()
