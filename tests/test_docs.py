"""The examples of the README and of each page run, in order, in one namespace.

A text block straight after an example is what it prints. `python tests/test_docs.py [PAGE ...]`
writes those blocks anew.
"""

import contextlib
import io
import os
import re
import sys
import tempfile
from pathlib import Path

import matplotlib
import pytest

ROOT = Path(__file__).resolve().parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
RECIPES = ROOT / "docs" / "recipes.md"  # needs packages of its own, and runs only on request
BLOCK = re.compile(
    r"^```python\n(?P<code>.*?)^```\n(?:\n```text\n(?P<shown>.*?)^```)?", re.M | re.S
)


def text_of(page):
    return page.read_text(encoding="utf-8")


def run(page):
    """Each example, with what it prints."""
    matplotlib.use("Agg")
    from matplotlib import pyplot

    text, namespace = text_of(page), {"__name__": "__main__"}
    try:
        for block in BLOCK.finditer(text):
            # Blank lines make a traceback name the page's own line.
            source = "\n" * text.count("\n", 0, block.start("code")) + block["code"]
            with contextlib.redirect_stdout(io.StringIO()) as printed:
                exec(compile(source, str(page), "exec"), namespace)
            yield block, printed.getvalue()
    finally:
        pyplot.close("all")


@pytest.mark.filterwarnings("ignore:FigureCanvasAgg is non-interactive")
@pytest.mark.filterwarnings("ignore::PendingDeprecationWarning:shap")
@pytest.mark.filterwarnings("ignore:Since version 1.10, it is not needed to import enable_")
@pytest.mark.parametrize(
    "page",
    [
        pytest.param(page, marks=[pytest.mark.recipes] * (page == RECIPES), id=page.name)
        for page in PAGES
        if BLOCK.search(text_of(page))
    ],
)
def test_the_examples_run_and_print_what_the_page_shows(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for block, printed in run(page):
        assert block["shown"] is None or block["shown"].split() == printed.split()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files_that_exist(page):
    prose = re.sub(r"```.*?```|`[^`]*`", "", text_of(page), flags=re.DOTALL)
    targets = re.findall(r"\]\((?!\w+:)([^)#\s]+)", prose)
    assert [target for target in targets if not (page.parent / target).exists()] == []


def rewrite(page):
    text = text_of(page)
    for block, printed in reversed(list(run(page))):
        if block["shown"] is not None:
            lines = "".join(f"{line.rstrip()}\n" for line in printed.splitlines())
            text = text[: block.start("shown")] + lines + text[block.end("shown") :]
    page.write_text(text, encoding="utf-8")


if __name__ == "__main__":
    pages = [Path(name).resolve() for name in sys.argv[1:]] or sorted(set(PAGES) - {RECIPES})
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        for page in pages:
            rewrite(page)
