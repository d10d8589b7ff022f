"""Common mistakes on the command line, and their error messages."""

import io
import shlex
import sys
import tomllib
from pathlib import Path

import pytest

from tests.helpers import write_solid_image


@pytest.fixture(autouse=True)
def photos(tmp_path, monkeypatch):
    write_solid_image(tmp_path / "photos" / "a.png", "red")
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    ("command_line", "hint"),
    [
        ("ask photos/a.png 'What is this?'", "with -q"),
        ("ask photos/a.png -q what is this?", "put quotes around"),
        ("ask photos/a.png -q Which? -o tea,milk", "its own -o"),
        ("ask photos/a.png -q What? -q Why?", "add --each"),
        ("ask photos/a.png -q What? --each --chat", "--chat does not go with --each"),
        ("classify photos", "--labels"),
        ("classify photos --labels red, blue", "put quotes around"),
        ("classify my photos --labels red,blue", "put quotes around"),
        ("find a red tile photos", "put quotes around"),
        ("find photos 'a red tile'", "what to find and then where"),
    ],
)
def test_usage_error_has_hint(cvr, command_line, hint):
    result = cvr(*shlex.split(command_line))
    assert (result.status, result.out) == (2, "")
    assert hint in result.err


def test_eval_of_label_table_lists_valid_targets(cvr, tmp_path):
    (tmp_path / "mine.csv").write_text("path,label\nphotos/a.png,red\n")
    assert "one subdirectory per class" in cvr("eval", "mine.csv", "--out", "run").err


def test_repeated_labels_option(cvr):
    result = cvr("classify", "photos", "--labels", "red", "--labels", "blue,green")
    assert "red | blue | green" in result.err


@pytest.mark.parametrize("word", ["exit", "Quit"])
def test_chat_exit_words(cvr, endpoint, monkeypatch, word):
    monkeypatch.setattr(sys, "stdin", io.StringIO(f"Where is the exit?\n{word}\nNot this\n"))
    result = cvr("ask", "photos/a.png", "--chat", "--method", "viewer", "--viewer", "openai:fake")
    assert (result.status, result.out.count("Answer:")) == (0, 1)


def test_version_matches_pyproject(cvr):
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]
    assert cvr("--version").out == f"cvr-llm {project['version']}\n"


def test_short_help_flag(cvr):
    assert cvr("classify", "-h").out == cvr("classify", "--help").out != ""
