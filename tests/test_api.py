"""The public functions of `cvr_llm`."""

import inspect
import logging
import os
import subprocess
import sys
from pathlib import Path
from typing import Any, get_type_hints

import pytest
from PIL import Image

import cvr_llm
from cvr_llm.errors import InputError
from cvr_llm.evals import runner
from cvr_llm.graphs import each, reasoning, recognition, search
from tests.fakes import ScriptedChatModel, generate_default_reply
from tests.helpers import COLOURS, get_sample_path, write_class_directories


def test_import_only_disables_telemetry():
    code = (
        "import os, sys, cvr_llm\n"
        "print(os.environ['ORT_DISABLE_TELEMETRY'])\n"
        "print(*sorted(name for name in sys.modules if name.startswith(('cvr', 'lang', 'PIL'))))"
    )
    env = os.environ | {"ORT_DISABLE_TELEMETRY": ""}
    output = subprocess.check_output([sys.executable, "-c", code], env=env, text=True)
    assert output == "1\ncvr_llm cvr_llm.privacy\n"


def test_lazy_attributes():
    assert all(hasattr(cvr_llm, name) for name in cvr_llm.__all__)
    assert cvr_llm.evaluate is runner.evaluate
    assert not hasattr(cvr_llm, "missing")


@pytest.mark.parametrize(
    "name", ["answer_question", "classify_files", "extract_fields", "search_files", "evaluate"]
)
def test_docstring_names_every_parameter(name):
    function = getattr(cvr_llm, name)
    for parameter in inspect.signature(function).parameters:
        assert f"{parameter}: " in function.__doc__


@pytest.mark.parametrize(
    ("kwargs_class", "graph_module"),
    [
        (cvr_llm.ReasoningKwargs, reasoning),
        (cvr_llm.ClassificationKwargs, recognition),
        (cvr_llm.ExtractionKwargs, each),
        (cvr_llm.SearchKwargs, search),
    ],
)
def test_kwargs_match_graph_settings(kwargs_class, graph_module):
    expected_types = {
        name: cvr_llm.Model if field.annotation is Any else field.annotation
        for name, field in graph_module.builder.context_schema.model_fields.items()
    }
    actual_types = get_type_hints(kwargs_class)
    assert actual_types.keys() == expected_types.keys()
    for name in actual_types.keys() - {"tools"}:  # The graph converts functions to tools.
        assert actual_types[name] == expected_types[name], name


def test_answer_question():
    model = ScriptedChatModel(script=generate_default_reply)
    image = Image.new("RGB", (32, 32), "red")
    result = cvr_llm.answer_question(
        image, "Which colour?", ("blue", "red"), method="base", reasoner=model, captioner=model
    )
    assert (result["answer"], result["choice"]) == ("red", [1])


def test_answer_question_pick():
    images = [get_sample_path("rocket"), Path(get_sample_path("cat"))]
    assert cvr_llm.answer_question(images, "a cat", pick=1, method="clip")["choice"] == [1]


def test_classify_files(tmp_path):
    directory = write_class_directories(tmp_path, images_per_class=1)
    rows = cvr_llm.classify_files(directory, COLOURS)
    assert len(rows) == len(COLOURS)
    assert [row["label"] for row in rows] == [Path(row["path"]).parent.name for row in rows]


def test_search_files_logs_undecodable_file(tmp_path, caplog, monkeypatch):
    monkeypatch.setattr(logging.getLogger("cvr_llm"), "propagate", True)  # `cvr` turns it off.
    (tmp_path / "corrupt.png").write_bytes(b"not an image")
    paths = [get_sample_path("rocket"), get_sample_path("cat"), tmp_path]
    matches = cvr_llm.search_files(paths, "a cat", top=1)
    assert [match["path"] for match in matches] == [get_sample_path("cat")]
    assert "Files not searched: 1." in caplog.text
    assert "corrupt.png" in caplog.text


def test_unknown_setting_is_rejected(tmp_path):
    with pytest.raises(InputError, match="alpha: no such setting"):
        cvr_llm.classify_files(tmp_path, ["red"], alpha=1)
