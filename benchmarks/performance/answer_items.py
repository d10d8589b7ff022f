"""Answer every item of an items file with `auto`. Unlike `cvr eval`, it runs no judge."""

import argparse
import json
from pathlib import Path

from cvr_llm.agent.reasoning.exemplars import build_graph_input
from cvr_llm.graphs.reasoning import graph
from cvr_llm.parallel import map_ordered
from cvr_llm.storage.items import read_items


def answer_item(item):
    result = graph.invoke(build_graph_input(item))
    return {"answer": result["answer"], "choice": result["choice"]}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("items", type=Path, help="the items file")
    parser.add_argument("output", type=Path, help="JSON file for the list of answers")
    args = parser.parse_args()
    args.output.write_text(json.dumps(map_ordered(answer_item, read_items(args.items))))


if __name__ == "__main__":
    main()
