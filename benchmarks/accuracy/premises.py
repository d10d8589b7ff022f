"""Measure false-premise detection: how often `auto` says that a question's subject is absent."""

import argparse
import random
from pathlib import Path

from benchmarks.accuracy import question_sets
from benchmarks.reporting import format_accuracy
from cvr_llm.agent.reasoning.exemplars import build_graph_input
from cvr_llm.graphs.reasoning import graph
from cvr_llm.parallel import map_ordered

TEMPLATES = ["What colour is the {}?", "What is the {} made of?", "How old is the {}?"]


def sample_questions(data_directory, size):
    """Return human-written questions, and templated ones on POPE's present and absent objects."""
    open_pairs = question_sets.sample_items(data_directory, "open", "reporting", size)
    human_written = [item for dataset, item in open_pairs if dataset == "daquar"]
    present, absent = [], []
    rng = random.Random(0)
    for dataset, item in question_sets.sample_items(data_directory, "choice", "reporting", size):
        if dataset == "aokvqa":
            human_written.append(item)
        elif dataset == "pope":
            question = rng.choice(TEMPLATES).format(question_sets.get_pope_object(item))
            group = present if item.options[item.answer[0]] == "yes" else absent
            group.append(item.model_copy(update={"question": question}))
    return {"human-written": human_written, "object present": present, "object absent": absent}


def is_premise_rejected(item):
    output = graph.invoke(build_graph_input(item) | {"options": []})
    return output["answer"].startswith("I can see no")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the directory of data sets")
    parser.add_argument("size", type=int, help="the number of questions to sample from each mix")
    args = parser.parse_args()
    for group, items in sample_questions(args.data.absolute(), args.size).items():
        rate = format_accuracy(map_ordered(is_premise_rejected, items, 8))
        print(f"Rejection rate, {group}: {rate} of {len(items)}")


if __name__ == "__main__":
    main()
