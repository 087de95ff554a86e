import re
from pathlib import Path

import pytest

import anchorbox as ab

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
EXAMPLES = [
    (page.name, code) for page in PAGES for code in re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL)
]


@pytest.mark.parametrize(("page", "code"), EXAMPLES, ids=[page for page, _ in EXAMPLES])
def test_the_examples_run(page, code, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {}
    exec(compile(code, page, "exec"), names)
    assert names.keys() & {"grid", "spec"}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!http)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_the_preset_table_is_whole_and_right():
    rows = re.findall(r"\| `([\w-]+)` \| (\d+)x(\d+) \| ([\d,]+) \|", (ROOT / "docs" / "presets.md").read_text())
    assert sorted(name for name, *_ in rows) == sorted(ab.preset_names())
    for name, width, height, count in rows:
        assert f"{len(ab.preset(name).grid(width=int(width), height=int(height))):,}" == count
