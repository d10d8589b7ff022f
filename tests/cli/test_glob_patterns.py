"""Glob patterns, which Windows shells pass to the program unexpanded."""

import json
from pathlib import Path

import pytest

from cvr_llm.cli.input_paths import expand_input_paths
from tests.fakes import get_last_message_text
from tests.helpers import REMOTE_MODEL_FLAGS, write_solid_image


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for seed, name in enumerate(["b.png", "a.png", "c.jpg", "[1]/d.png", "1/e.png"]):
        write_solid_image(tmp_path / name, seed=seed)


@pytest.mark.parametrize(
    ("pattern", "expected_paths"),
    [
        ("*.png", ["a.png", "b.png"]),
        ("?.jpg", ["c.jpg"]),
        ("[1]/*", ["[1]/d.png"]),
        ("[ab].png", ["[ab].png"]),
        ("*.gif", ["*.gif"]),
    ],
)
def test_glob_expansion(pattern, expected_paths):
    assert list(map(Path, expand_input_paths([pattern]))) == list(map(Path, expected_paths))


def test_ask_expands_paths_but_not_question(cvr, endpoint):
    assert cvr("ask", "*.png", "-q", "?.jpg", "--method", "base", *REMOTE_MODEL_FLAGS).status == 0
    assert "?.jpg" in get_last_message_text(endpoint.requests[-1])
    assert sum("image_url" in json.dumps(request) for request in endpoint.requests) == 2
