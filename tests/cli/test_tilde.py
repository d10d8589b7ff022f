"""`~` in paths that no shell has expanded."""

import json
import os
import shutil

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cvr_llm.graphs import each, recognition, search
from cvr_llm.paths import expand_user
from tests.helpers import write_class_directories, write_items, write_solid_image

CLASSIFY = "classify ~/photos --labels red,blue"
VIEWER = "--viewer openai:fake --method viewer"


@pytest.fixture
def user_home(tmp_path, monkeypatch):
    """A new home directory. The working directory is a separate, empty one."""
    user_home = tmp_path / "user"
    write_class_directories(user_home / "photos", images_per_class=1)
    write_items(user_home, 1)
    (user_home / "labels.txt").write_text("red\nblue\n")
    (user_home / "sentences.json").write_text(json.dumps({"red": ["Red."], "blue": ["Blue."]}))
    (user_home / "table.csv").write_text(f"path,label\n{user_home}/photos/red/red-0.png,red\n")
    (tmp_path / "work").mkdir()
    monkeypatch.chdir(tmp_path / "work")
    monkeypatch.setenv("HOME", str(user_home))  # Hub paths were resolved on import.
    return user_home


@pytest.mark.parametrize(
    ("command", "output"),
    [
        (f"{CLASSIFY} --out=~/x.csv", "x.csv"),
        (f"{CLASSIFY} --report=~/x.html", "x.html"),
        (f"{CLASSIFY} --sort-into=~/sorted", "sorted"),
        (f"{CLASSIFY} --save-descriptions=~/x.json --reasoner openai:fake", "x.json"),
        ("classify ~/photos --labels-file=~/labels.txt --descriptions=~/sentences.json", ""),
        ("find red ~/photos --like=~/photos/red --out=~/x.csv --report=~/x.html", "x.html"),
        (f"ask ~/photos --each -q What? {VIEWER} --out=~/x.csv", "x.csv"),
        (f"ask ~/photos/red/red-0.png -q What? {VIEWER} --report=~/x.html", "x.html"),
        ("corrections add ~/table.csv --labels red,blue", ""),
        ("corrections export --out=~/x.csv", "x.csv"),
        ("eval ~/items.jsonl --method clip --out=~/run", "run/metrics.json"),
    ],
)
def test_path_parameters_expand_tilde(cvr, user_home, endpoint, command, output):
    result = cvr(*command.split())
    assert result.status == 0, result.err
    assert (user_home / output).exists()
    assert not list((user_home.parent / "work").iterdir())


def test_studio_allow_expands_tilde(cvr, user_home):
    result = cvr("studio", "--allow=~/missing")
    assert (result.status, str(user_home / "missing") in result.err) == (2, True)


def test_text_parameters_keep_tilde(cvr, user_home):
    assert "~/red" in cvr("classify", "~/photos", "--labels", "~/red,~/blue").out


@pytest.mark.parametrize(
    ("graph", "inputs", "context"),
    [
        (recognition.graph, {"labels_file": "~/labels.txt"}, {}),
        (search.graph, {"text": "red"}, {}),
        (each.graph, {"questions": "What?"}, {"viewer": "openai:fake", "method": "viewer"}),
    ],
)
def test_graph_inputs_expand_tilde(user_home, endpoint, graph, inputs, context):
    graph.invoke(inputs | {"paths": "~/photos", "out": "~/x.csv"}, context=context)
    assert "red-0.png" in (user_home / "x.csv").read_text()


@pytest.mark.parametrize(
    "command",
    [
        "classify ~tmp.png --labels red,blue --sort-into ~sorted --report ~x.html",
        "classify . --labels red,blue --report x.html",
        "find red ~tmp.png --like ~tmp.png",
        f"ask ~tmp.png -q What? {VIEWER}",
        f"ask . --each -q What? {VIEWER}",
        "corrections remove ~tmp.png",
        "cache --forget ~tmp.png",
    ],
)
def test_file_name_may_start_with_tilde(cvr, user_home, endpoint, command):
    shutil.copy(write_solid_image(user_home / "a.png"), "~tmp.png")
    result = cvr(*command.split())
    assert result.status == 0, result.err


def test_existing_directory_precedes_user_name(user_home):
    assert expand_user("~root/a.png") != "~root/a.png"
    for name in ("~root", "~"):
        (user_home.parent / "work" / name).mkdir()
    assert expand_user("~root/a.png") == "~root/a.png"
    assert expand_user("~/a.png") == str(user_home / "a.png")


@given(st.text("~ab./", max_size=8))
def test_expand_user_changes_only_home_prefix(path):
    expanded = expand_user(path)
    assert expand_user(expanded) == expanded
    assert expanded == path or (path == "~" or path.startswith(f"~{os.sep}"))
