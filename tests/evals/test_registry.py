"""A new benchmark takes one module and one entry in `BENCHMARK_MODULES`."""

import sys

from cvr_llm.evals import datasets
from cvr_llm.evals.datasets import registry
from cvr_llm.evals.runner import evaluate, rescore
from tests.evals.helpers import write_json_lines
from tests.fakes import ScriptedChatModel, generate_default_reply

MODULE_SOURCE = """
from cvr_llm.storage.items import read_items
from cvr_llm.evals.datasets.benchmark import Benchmark, create_question_task
from cvr_llm.evals.metrics import Metric


def load_task(request):
    items = read_items(request.data_directory / f"{request.split}.jsonl")
    return create_question_task(items, [Metric("accuracy")])


BENCHMARKS = [Benchmark("colors", load_task, source="example.org/colors", layout="test.jsonl")]
"""


def test_register_benchmark(tmp_path, monkeypatch, request, cvr):
    (tmp_path / "colors.py").write_text(MODULE_SOURCE)
    monkeypatch.setattr(datasets, "__path__", [*datasets.__path__, str(tmp_path)])
    monkeypatch.setattr(registry, "BENCHMARK_MODULES", [*registry.BENCHMARK_MODULES, "colors"])
    request.addfinalizer(lambda: sys.modules.pop("cvr_llm.evals.datasets.colors", None))
    row = {"descriptions": "A tile.", "question": "Which color?", "options": ["red", "blue"]}
    write_json_lines(tmp_path / "test.jsonl", [row | {"answer": index} for index in (0, 0, 0, 1)])

    assert "Get colors from example.org/colors" in cvr("eval", "--list").out
    settings = {
        "reasoner": ScriptedChatModel(script=generate_default_reply)
    }  # Always chooses "red".
    out = tmp_path / "run"
    metrics = evaluate("colors", out, data=tmp_path, methods=["base"], settings=settings)
    assert (metrics["benchmark"], metrics["split"]) == ("colors", "test")
    assert metrics["methods"]["base"]["accuracy"]["value"] == 75
    assert rescore(out)["methods"] == metrics["methods"]
