"""The rules of docs/architecture.md that `lint-imports` does not hold."""

import ast
from collections import defaultdict

from tests.manual import ROOT

SOURCE = ROOT / "fedbotorch"


def is_private(name):
    return name.startswith("_") and not name.endswith("__")


def test_no_package_uses_another_packages_underscore_names():
    defined, used = defaultdict(set), set()
    for path in SOURCE.rglob("*.py"):
        package = path.relative_to(SOURCE).parts[0]
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            match node:
                case (
                    ast.FunctionDef(name=name)
                    | ast.ClassDef(name=name)
                    | ast.Name(id=name, ctx=ast.Store())
                    | ast.Attribute(attr=name, ctx=ast.Store())
                ):
                    defined[name].add(package)
                case ast.Attribute(attr=name) | ast.alias(name=name):
                    used.add((package, name))
    # A name that no package defines is another library's.
    crossing = {
        (package, name)
        for package, name in used
        if is_private(name) and defined[name] and package not in defined[name]
    }
    assert crossing == set()
