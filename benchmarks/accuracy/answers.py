"""Measure the accuracy of the reasoning graph's methods on the reporting split."""

import argparse
import time
from collections import Counter
from contextlib import nullcontext
from pathlib import Path
from unittest.mock import patch

import numpy as np

from benchmarks.accuracy import question_sets
from benchmarks.performance.questions import PIPELINE_COMMAND, answer_with_pipeline, parse_reply
from benchmarks.reporting import print_row
from cvr_llm.agent.reasoning.auto import counting, features
from cvr_llm.agent.reasoning.exemplars import build_graph_input
from cvr_llm.evals.statistics import Scores, compute_interval, compute_paired_difference
from cvr_llm.graphs.reasoning import graph
from cvr_llm.parallel import map_ordered

INTERVAL_FORMAT = "{value:.1f} ({low:.1f} to {high:.1f})"
HIGH_CONFIDENCE = 0.9


def disable_features(names):
    def request_zero(*_):
        return features.FeatureRequest([], lambda _: 0)

    return patch.dict(features.FEATURES, dict.fromkeys(names, request_zero))


# Each patch removes one tool's contribution from the `auto` method.
ABLATIONS = {
    "no-look": disable_features(features.VIEWER_FEATURES),
    "no-match": disable_features(features.CLIP_FEATURES),
    "no-locate": patch.object(counting, "match_coco_class", lambda _: None),
    "no-read": patch("cvr_llm.tools.read.extract_words", lambda *_: []),
}


def answer_items(method, items):
    """Return the output for each item. `method` may also be a key of `ABLATIONS`, or "pipeline"."""
    if method == "pipeline":
        _, replies = answer_with_pipeline(PIPELINE_COMMAND, items)
        return list(map(parse_reply, items, replies, strict=True))
    context = {"method": "auto" if method in ABLATIONS else method}
    with ABLATIONS.get(method, nullcontext()):
        return map_ordered(
            lambda item: graph.invoke(build_graph_input(item), context=context), items, 8
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the directory of data sets")
    parser.add_argument("mix", choices=[*question_sets.MIXES, "own"], help="the question mix")
    parser.add_argument("size", type=int, help="the number of questions")
    parser.add_argument(
        "methods",
        nargs="+",
        help=f"methods of `cvr ask`; the ablations {', '.join(ABLATIONS)}; or pipeline, for the"
        " viewer in a stock transformers pipeline",
    )
    args = parser.parse_args()

    pairs = question_sets.sample_items(args.data.absolute(), args.mix, "reporting", args.size)
    items = [item for _, item in pairs]
    datasets = np.array([dataset for dataset, _ in pairs])
    skills = np.array([str(item.skill) for item in items])
    clusters = {str(index): item.images[0] for index, item in enumerate(items)}
    dataset_sizes = Counter(datasets)
    print_row("Method", *(f"{dataset}, {size}" for dataset, size in dataset_sizes.items()), "All")

    scores, first_method = {}, args.methods[0]
    for method in args.methods:
        start_time = time.process_time()
        outputs = answer_items(method, items)
        cpu_seconds = (time.process_time() - start_time) / len(items)
        is_correct = np.array(list(map(question_sets.is_correct, items, outputs, strict=True)))
        is_confident = (
            np.array([output.get("confidence") or 0 for output in outputs]) >= HIGH_CONFIDENCE
        )
        scores[method] = Scores(dict(zip(clusters, 1.0 * is_correct, strict=True)), clusters)
        difference = compute_paired_difference(scores[first_method], scores[method])
        print_row(
            method,
            *(is_correct[datasets == dataset].sum() for dataset in dataset_sizes),
            INTERVAL_FORMAT.format(**compute_interval(scores[method])),
            f"{first_method} leads by {INTERVAL_FORMAT.format(**difference)}",
            f"{is_correct[is_confident].sum()} of {is_confident.sum()} confident answers correct",
            f"{cpu_seconds:.1f} CPU s per question, excluding cached work and subprocesses",
        )
        skill_cells = [
            f"{skill} {is_correct[skills == skill].sum()}/{count}"
            for skill, count in Counter(skills).items()
        ]
        print_row("  by skill", *skill_cells)


if __name__ == "__main__":
    main()
