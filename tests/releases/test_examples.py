"""A program that follows a release's user docs keeps working.

Each `examples-*.json` holds the Python blocks of one release's pages, by page.
"""

import json

import pytest

from tests.helpers import SAMPLES
from tests.manual import PAGES, blocks, execute

EXAMPLES = {
    f"{path.stem}/{page}": (page, code)
    for path in sorted(SAMPLES.glob("examples-*.json"))
    for page, code in json.loads(path.read_text(encoding="utf-8")).items()
}
# The changelog's upgrade steps, for the examples that need one.
UPGRADES = {
    "examples-f696092/privacy.md": {
        "release(round_)": "release(round_, min_updates=0)",
        "name=name)": 'name=name, method="shared-gp")',
    }
}


@pytest.mark.parametrize("name", EXAMPLES)
def test_a_released_example_still_runs(name, tmp_path, monkeypatch):
    page, code = EXAMPLES[name]
    # Where today's page begins with the same code, tests/docs runs it.
    if page not in PAGES or blocks(page, "python")[: len(code)] != code:
        monkeypatch.chdir(tmp_path)
        program = "\n".join(code)
        for old, new in UPGRADES.get(name, {}).items():
            program = program.replace(old, new)
        execute(program)
