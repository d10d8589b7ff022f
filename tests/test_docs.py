"""Check the examples, graph diagrams and links in the docs.

Run `python -m tests.test_docs` to regenerate the diagrams.
"""

import re
import runpy
import shlex
from importlib import import_module
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
ARCHITECTURE = ROOT / "docs" / "architecture.md"
EXAMPLE = re.compile(r"^```(sh|python)\n(.*?)^```", re.MULTILINE | re.DOTALL)
PAGES = [page for page in sorted(ROOT.glob("docs/*.md")) if EXAMPLE.search(page.read_text())]


def render_diagram(marker):
    """Return the `<!-- NAME -->` comment in the match `marker`, and graph NAME in Mermaid."""
    edges = import_module(f"cvr_llm.graphs.{marker[1]}").graph.get_graph().edges
    lines = sorted(
        f"    {edge.source} {'-.->' if edge.conditional else '-->'} {edge.target}\n"
        for edge in edges
    )
    diagram = "".join(lines).replace("__start__", "START").replace("__end__", "END")
    return f"<!-- {marker[1]} -->\n```mermaid\nflowchart TD\n{diagram}```"


def update_diagrams(text):
    return re.sub(r"<!-- (\w+) -->(\n```mermaid.*?```)?", render_diagram, text, flags=re.DOTALL)


def test_graph_diagrams_are_current():
    assert update_diagrams(ARCHITECTURE.read_text()) == ARCHITECTURE.read_text()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_examples_run(page, cvr, endpoint, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    # The fake cannot fill in a schema, and the embedded extraction is quick.
    for role in () if page.stem == "extract" else ("REASONER", "CAPTIONER", "VIEWER"):
        monkeypatch.setenv(f"CVR_{role}", "openai:fake")
    runpy.run_path(str(ROOT / "examples" / "make_samples.py"))
    for language, code in EXAMPLE.findall(page.read_text()):
        if language == "python":
            exec(code, {})
        for line in code.splitlines() if language == "sh" else []:
            result = cvr(*shlex.split(line)[1:])
            assert result.status == 0, f"{line}\n{result.err}"


def test_link_targets_exist():
    for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]:
        for target in re.findall(r"\]\(([^)#:]+)[)#]", page.read_text()):
            assert (page.parent / target).exists(), f"{page.name}: {target}"


if __name__ == "__main__":
    ARCHITECTURE.write_text(update_diagrams(ARCHITECTURE.read_text()))
