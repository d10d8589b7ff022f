"""The layout of `--help`, and the format of usage errors."""

import re
import subprocess
import sys

import pytest

PANELS = ["Arguments", "Options", "Output", "Media", "Models", "Paper methods", "Performance"]


@pytest.fixture(autouse=True)
def terminal_width(monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")


def parse_sections(help_text):
    """Return the text under each section title, in order."""
    parts = re.split(r"^([A-Z][a-zA-Z ]+):\n", help_text, flags=re.MULTILINE)
    return dict(zip(parts[1::2], parts[2::2], strict=True))


@pytest.mark.parametrize("group", [[], ["corrections"], ["exemplars"]])
def test_command_descriptions_are_not_truncated(cvr, group):
    lines = parse_sections(cvr(*group, "--help").out)["Commands"].splitlines()
    assert len(lines) > 1
    assert [line for line in lines if line.endswith("...")] == []


@pytest.mark.parametrize("command", ["ask", "classify", "find", "review", "eval", "exemplars add"])
def test_panel_order(cvr, command):
    titles = list(parse_sections(cvr(*command.split(), "--help").out))
    assert "Models" in titles
    assert titles == [panel for panel in PANELS if panel in titles]


def test_options_are_in_their_panels(cvr):
    sections = parse_sections(cvr("ask", "--help").out)
    assert "--question" in sections["Options"]
    assert "--alpha" in sections["Paper methods"]
    assert "--alpha" not in sections["Options"]


def test_usage_error_is_one_verbatim_line(cvr):
    flag = "--[/bold]:cat:" + "x" * 100
    result = cvr("ask", "sample:cat", "-q", "Why?", flag)
    assert (result.status, result.out) == (2, "")
    assert re.search(f"^Error: .*{re.escape(flag)}", result.err, re.MULTILINE)


def test_help_imports_no_slow_library():
    code = (
        "import sys\n"
        "from cvr_llm.cli.main import run\n"
        "run(['classify', '--help'])\n"
        "print({'rich', 'numpy', 'langgraph'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).endswith("set()\n")
