import inspect
import re
from pathlib import Path

import pytest

import fedbotorch as fb

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
EXAMPLE = re.compile(r"```python\n(.*?)```", re.DOTALL)


def test_the_api_page_lists_exactly_the_exported_names_and_each_has_a_docstring():
    engines = [getattr(fb.integrations, name) for name in ("optuna", "flower", "zmq")]
    exported = set()
    for module in (
        fb,
        fb.models,
        fb.acquisition,
        fb.privacy,
        fb.bandits,
        fb.plots,
        *engines,
    ):
        assert not hasattr(module, "nothing_of_the_kind")
        for name in module.__all__:
            value = getattr(module, name)
            assert value.__doc__
            if not inspect.ismodule(value):
                exported.add(f"{module.__name__}.{name}")
    listed = re.findall(r"::: (\S+)", (ROOT / "docs" / "api.md").read_text("utf-8"))
    assert set(listed) == exported - {"fedbotorch.privacy.Privacy"}


def test_completion_offers_every_public_module():
    assert {*fb.__all__, "plots", "integrations"} <= set(dir(fb))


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
