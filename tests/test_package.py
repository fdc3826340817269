import re
from pathlib import Path

import pytest

import fedbotorch as fb

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
EXAMPLE = re.compile(r"```python\n(.*?)```", re.DOTALL)


@pytest.mark.parametrize("module", [fb, fb.models, fb.acquisition, fb.privacy])
def test_every_exported_name_loads_and_is_documented(module):
    assert all(getattr(module, name).__doc__ for name in module.__all__)
    assert not hasattr(module, "nothing_of_the_kind")


@pytest.mark.filterwarnings("ignore:Optimization failed:RuntimeWarning")
@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if EXAMPLE.search(page.read_text(encoding="utf-8"))],
    ids=lambda page: page.name,
)
def test_the_examples_in_the_docs_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    examples = EXAMPLE.findall(page.read_text(encoding="utf-8"))
    exec(compile("\n".join(examples), str(page), "exec"), {"__name__": __name__})
