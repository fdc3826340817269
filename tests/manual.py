"""The code blocks of the README and the docs."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[1]
PAGES = {
    page.name: page.read_text(encoding="utf-8")
    for page in [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
}
PUBLIC = re.findall(r"::: (\S+)", PAGES["api.md"])


def blocks(page, language):
    """Whole examples are "python". Those that need a test's own setting are "py"."""
    return re.findall(rf"```{language}\n(.*?)```", PAGES[page], re.DOTALL)


def execute(code, **names):
    names["__name__"] = __name__
    exec(compile(code, "the example", "exec"), names)
    return names
