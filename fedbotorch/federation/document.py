"""A federation as plain data: what its files hold, and what its fingerprint covers."""

import hashlib
import json
import os
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from fedbotorch import checks as check
from fedbotorch.errors import FormatError
from fedbotorch.federation.migrations import migrated
from fedbotorch.formats import (
    check_format,
    parse_json,
    parse_toml,
    prefix_errors,
    read_text,
)
from fedbotorch.formats.documents import from_table
from fedbotorch.privacy.guarantee import Privacy
from fedbotorch.secure.terms import SecureSum
from fedbotorch.sharing import Ballots, Sharing, registry
from fedbotorch.space import Choice, Float, Int, SearchSpace
from fedbotorch.space.parameters import Option
from fedbotorch.trials.objective import limits_in

Document = dict[str, Any]
Arguments = Mapping[str, Any]
"""The arguments of `Federation`, by name."""

_HEADER: Document = {"format": "fedbotorch.federation", "version": 3}
_TYPES: dict[str, type] = {"float": Float, "int": Int, "choice": Choice}
_REQUIRED = ("sites", "trials", "privacy", "parameters")
# A file holds each of these just as `Federation` takes it.
_PLAIN = ("name", "initial", "direction", "schedule", "seed", "steps", "keys", "notes")
_KEYS = (*_REQUIRED, *_PLAIN, "method", "candidates", "start", "limits", "secure")


def read(path: str | os.PathLike[str]) -> dict[str, Any]:
    """Read `Federation`'s arguments from a file in JSON or TOML."""
    text = read_text(path)
    # JSON opens under any name, as from a pipe. No TOML starts with a brace.
    is_json = Path(path).suffix.lower() == ".json" or text.lstrip().startswith("{")
    with prefix_errors(path):
        parse = parse_json if is_json else parse_toml
        return to_arguments(parse(text, check.MAX_FILE_BYTES))


def to_arguments(document: Document) -> dict[str, Any]:
    """Turn a document into `Federation`'s arguments. The constructors check the values.

    Whoever types a file may leave out its format.
    """
    check_format(_HEADER | document, _HEADER["format"], _HEADER["version"])
    for key in document:
        check.one_of("each key", key, (*_KEYS, *_HEADER))
    for key in (key for key in _REQUIRED if key not in document):
        raise FormatError(f"{key} is missing")
    file = migrated(document)
    if file["privacy"] not in (None, "none") and not isinstance(file["privacy"], dict):
        check.refuse("privacy", 'a table with epsilon, or "none"', file["privacy"])
    arguments = _stated({key: file.get(key) for key in _PLAIN})
    for key, build in [("privacy", Privacy), ("secure", SecureSum)]:
        with prefix_errors(key):
            is_absent = file.get(key) is None or (key, file[key]) == ("privacy", "none")
            arguments[key] = None if is_absent else from_table(build, file[key])
    return arguments | {
        "space": SearchSpace(
            _parameters(file), candidates=_settings(file, "candidates")
        ),
        "start": _settings(file, "start"),
        "sites": file["sites"],
        "trials": file["trials"],
        "method": _method(file["method"]) if "method" in file else None,
        "limits": limits_in(file),
    }


def from_arguments(given: Arguments) -> Document:
    """Turn a federation's checked arguments into a document, in the order of a file."""
    space, privacy, method = given["space"], given["privacy"], given["method"]
    is_numbered = all(site == str(number) for number, site in enumerate(given["sites"]))
    limits = {
        name: _stated({"low": low, "high": high})
        for name, (low, high) in (given["limits"] or {}).items()
    }
    optional = {
        "steps": given["steps"],
        "start": given["start"] and list(given["start"]),
        "limits": limits or None,
        "keys": given["keys"],
        "secure": given["secure"] and asdict(given["secure"]),
        "notes": given["notes"],
    }
    return {
        **_HEADER,
        "name": given["name"],
        "sites": len(given["sites"]) if is_numbered else list(given["sites"]),
        **{key: given[key] for key in ("trials", "initial", "direction")},
        "schedule": list(given["schedule"]),
        "seed": given["seed"],
        "privacy": "none" if privacy is None else _stated(asdict(privacy)),
        "method": {"name": registry.name_of(method), **registry.settings(method)},
        "parameters": [_parameter_table(name, space) for name in space.parameters],
        "candidates": space.candidates,
        **_stated(optional),
    }


def fingerprint(given: Arguments) -> str:
    """Return the digest of a federation's checked arguments.

    What is None is left out. A setting that is added later must therefore default to
    None, so that the old fingerprints stay.
    """
    method, terms = given["method"], _stated(from_arguments(given))
    del terms["version"]
    terms.pop("notes", None)
    # Version 1 stated this by leaving it out, and its campaigns keep their digests.
    if given["privacy"] and given["privacy"].neighbours == "zero":
        del terms["privacy"]["neighbours"]
    terms["sites"] = in_roster_order(given["sites"])
    if isinstance(method, Ballots):
        # No ballot depends on another site, so the roster may grow.
        terms |= {"sites": None, "keys": "keys" in terms}
    terms["method"] = _stated(terms["method"]) | {
        "name": registry.family(method),
        "sample_rate": float(method.sample_rate),
    }
    canonical = json.dumps(terms, sort_keys=True, separators=(",", ":"))
    return hashlib.sha256(canonical.encode()).hexdigest()


def advice(stored: Document, changed: Sequence[str]) -> str:
    """Give the arguments that reproduce a stored federation, if defaults differ."""
    if not changed or not set(changed) <= {"method", "initial", "schedule", "privacy"}:
        return ""
    settings = dict(stored["method"])
    if (name := settings.pop("name")) not in registry.METHODS:
        return ""
    method, privacy = registry.configured(name, settings), stored["privacy"]
    spelled = repr(name) if method is registry.METHODS[name] else f"fb.{method!r}"
    if privacy != "none":
        privacy = f"fb.Privacy({', '.join(f'{k}={v!r}' for k, v in privacy.items())})"
    return (
        "To go on with that campaign, give Federation these arguments: "
        f"method={spelled}, "
        f"initial={stored['initial']}, schedule={stored['schedule']}, "
        f"privacy={None if privacy == 'none' else privacy}. "
    )


def in_roster_order(sites: Sequence[str]) -> list[str]:
    """Number the sites, so that the order in which they were listed changes nothing."""
    return sorted(sites, key=lambda site: (len(site), site))


def _with_nulls(value: Any, is_table: bool = False) -> Any:
    """Replace `{ none = true }`, which stands for the null that TOML lacks."""
    if isinstance(value, list):
        return list(map(_with_nulls, value))
    if is_table and isinstance(value, dict):
        return {key: _with_nulls(each) for key, each in value.items()}
    return None if value == {"none": True} else value


def _settings(file: Document, key: str) -> list[Any] | None:
    if (tables := file.get(key)) is None:
        return None
    return [_with_nulls(each, is_table=True) for each in check.ordered(key, tables)]


def _parameters(file: Document) -> dict[str, Any]:
    tables, parameters = check.ordered("parameters", file["parameters"]), {}
    check.integer("the number of parameters", len(tables), high=check.MAX_PARAMETERS)
    for number, table in enumerate(tables):
        with prefix_errors(f"parameters[{number}]"):
            fields = dict(check.instance("each parameter", table, dict))
            kind = _TYPES[check.one_of("type", fields.pop("type", None), _TYPES)]
            if (name := check.text("name", fields.pop("name", None))) in parameters:
                check.refuse("name", "that of one parameter only", name)
            parameters[name] = from_table(
                kind, {k: _with_nulls(v, k == "when") for k, v in fields.items()}
            )
    return parameters


def _method(stated: Any) -> Sharing:
    changes = dict(stated) if isinstance(stated, dict) else {"name": stated}
    name = changes.pop("name", None)
    check.one_of("the method's name", name, registry.METHODS)
    return registry.configured(name, changes)


def _parameter_table(name: str, space: SearchSpace) -> Document:
    parameter = space.parameters[name]
    kind = next(key for key, made in _TYPES.items() if isinstance(parameter, made))
    table = {"name": name, "type": kind, **_stated(asdict(parameter))}
    if isinstance(parameter, Choice):
        table["options"] = list(parameter.options)
    if parameter.when:
        table["when"] = {
            parent: _in_order(space.axes[parent], options)
            for parent, options in parameter.when.items()
        }
    return table


def _in_order(axis: Any, options: Sequence[Option]) -> list[Option]:
    """Spell and order values as their parameter does, so that they give one digest."""
    numbers = {axis.number(axis.checked("option", each)) for each in options}
    return [axis.value(number) for number in sorted(numbers)]


def _stated(table: Document) -> Document:
    return {key: value for key, value in table.items() if value is not None}
