import json
import re
import runpy

import pytest

from tests.manual import ROOT

FOLDER = ROOT / "tutorials"
NOTEBOOKS = sorted(FOLDER.glob("*.ipynb"))
each_notebook = pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)


def cells(path, kind):
    notebook = json.loads(path.read_text(encoding="utf-8"))
    return [cell for cell in notebook["cells"] if cell["cell_type"] == kind]


def text(path, kind):
    return "\n".join("".join(cell["source"]) for cell in cells(path, kind))


def links(markdown):
    return re.findall(r"\]\((?!https:)([^)#]+)", markdown)


@pytest.fixture(scope="module")
def runner():
    return runpy.run_path(str(ROOT / "benchmarks" / "run_tutorials.py"))


@pytest.mark.notebooks
@each_notebook
def test_it_runs_and_leaves_no_files(path, runner, tmp_path, data_home, monkeypatch):
    (folder := tmp_path / "work").mkdir()
    (temporary := tmp_path / "temporary").mkdir()
    monkeypatch.setenv("SMOKE_TEST", "1")
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path / "ipython"))
    monkeypatch.setenv("TMPDIR", str(temporary))
    # Torch would make an empty cache folder among the temporary files.
    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(tmp_path / "torch"))
    notebook = runner["execute"](path, folder)
    assert any(cell.get("outputs") for cell in notebook.cells)
    # A ledger in the data folder would be charged for the tutorial's campaigns.
    assert [*folder.iterdir(), *temporary.iterdir(), *data_home.iterdir()] == []


@each_notebook
def test_it_is_stored_with_the_outputs_of_one_clean_run(path):
    code = cells(path, "code")
    assert [cell["execution_count"] for cell in code] == list(range(1, len(code) + 1))
    assert not any("execution" in cell["metadata"] for cell in code)
    outputs = [output for cell in code for output in cell["outputs"]]
    assert outputs
    for output in outputs:
        assert output["output_type"] != "error"
        assert output.get("name") != "stderr"
        assert not re.search(r"/(tmp|home|Users)/", "".join(output.get("text", "")))
    assert path.stat().st_size < 250_000


@each_notebook
def test_it_uses_public_names_and_its_links_lead_somewhere(path):
    assert not re.search(r"\._(?!_)|fedbotorch\.bench", text(path, "code"))
    assert all((FOLDER / link).exists() for link in links(text(path, "markdown")))


def test_the_index_lists_every_notebook():
    listed = links((FOLDER / "README.md").read_text(encoding="utf-8"))
    assert listed == [path.name for path in NOTEBOOKS]
