"""A federation as plain data: what its files hold, and what its fingerprint covers."""

import hashlib
import json
import os
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from fedbotorch import checks as check
from fedbotorch.federation.terms import Terms, roster_of
from fedbotorch.formats import (
    as_text,
    check_format,
    naming,
    parse_json,
    parse_toml,
    read_text,
)
from fedbotorch.methods import Method, registry
from fedbotorch.privacy.budget import Privacy
from fedbotorch.secure.terms import SecureSum
from fedbotorch.space import Choice, Float, Int, SearchSpace
from fedbotorch.space.parameters import Option

Document = dict[str, Any]

_HEADER: Document = {"format": "fedbotorch.federation", "version": 1}
_TYPES = {Float: "float", Int: "int", Choice: "choice"}


def read(path: str | os.PathLike[str]) -> dict[str, Any]:
    """`Federation`'s arguments, from a file in JSON or TOML."""
    text = read_text(path)
    # JSON opens under any name, as from a pipe. No TOML starts with a brace.
    is_json = Path(path).suffix.lower() == ".json" or text.lstrip().startswith("{")
    with naming(path):
        parse = parse_json if is_json else parse_toml
        return arguments(parse(text, check.MAX_FILE_BYTES))


def of(federation: Terms) -> Document:
    """Every term, with the defaults spelled out, in the order of a file."""
    space, privacy, method = federation.space, federation.privacy, federation.method
    sites = federation.sites
    is_numbered = all(site == str(number) for number, site in enumerate(sites))
    start = federation.start and list(federation.start)
    limits = {
        name: _stated({"low": low, "high": high})
        for name, (low, high) in (federation.limits or {}).items()
    }
    return {
        **_HEADER,
        "name": federation.name,
        "sites": len(sites) if is_numbered else list(sites),
        "trials": federation.trials,
        "initial": federation.initial,
        "direction": federation.direction,
        "schedule": list(federation.schedule),
        "seed": federation.seed,
        "privacy": "none" if privacy is None else _stated(asdict(privacy)),
        "method": {"name": registry.name_of(method), **registry.settings(method)},
        "parameters": [_described(name, space) for name in space.parameters],
        "candidates": space.candidates,
        **_stated(
            {
                "steps": federation.steps,
                "start": start,
                "limits": limits or None,
                "secure": federation.secure and asdict(federation.secure),
                "notes": federation.notes,
            }
        ),
    }


def to_json(federation: Terms) -> str:
    text = json.dumps(of(federation))
    with naming("cannot write the federation"):
        return as_text(text, check.MAX_FILE_BYTES)


def fingerprint(federation: Terms) -> str:
    """The digest of the terms as stated, so without the calibrated noise.

    What is None is left out. A setting that is added later must therefore default to
    None, and the old fingerprints stay.
    """
    method = federation.method
    terms = _stated(of(federation))
    del terms["version"]
    terms.pop("notes", None)
    terms["sites"] = roster_of(federation)
    terms["method"] = _stated(terms["method"]) | {
        "name": registry.family(method),
        "sample_rate": float(method.sample_rate),
    }
    canonical = json.dumps(terms, sort_keys=True, separators=(",", ":"))
    return hashlib.sha256(canonical.encode()).hexdigest()


def arguments(document: Document) -> dict[str, Any]:
    """`Federation`'s arguments. Whoever types a file may leave out its header."""
    from fedbotorch.federation.schema import File

    check_format(_HEADER | document, _HEADER["format"], _HEADER["version"])
    file, parameters = File.read(document), {}
    for number, table in enumerate(file.parameters):
        with naming(f"parameters[{number}]"):
            if table.name in parameters:
                check.refuse("name", "that of one parameter only", table.name)
            parameters[table.name] = table.parameter()
    with naming("privacy"):
        privacy = None if file.privacy is None else Privacy(**file.privacy.given())
    with naming("secure"):
        secure = None if file.secure is None else SecureSum(**file.secure.given())
    terms = ("name", "sites", "trials", "initial", "direction", "schedule", "seed")
    return {
        **{key: getattr(file, key) for key in (*terms, "steps", "start", "notes")},
        "limits": file.limits and {k: (v.low, v.high) for k, v in file.limits.items()},
        "space": SearchSpace(parameters, candidates=file.candidates),
        "privacy": privacy,
        "secure": secure,
        "method": _method(file.method),
    }


def _method(stated: str | Document) -> Method:
    changes = dict(stated) if isinstance(stated, dict) else {"name": stated}
    name = check.one_of(
        "the method's name", changes.pop("name", None), registry.METHODS
    )
    return registry.configured(name, changes)


def _described(name: str, space: SearchSpace) -> Document:
    parameter = space.parameters[name]
    kind = next(key for made, key in _TYPES.items() if isinstance(parameter, made))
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
    """As the choice spells and orders them, so that no other way makes a new digest."""
    numbers = {axis.number(axis.checked("option", each)) for each in options}
    return [axis.options[number] for number in sorted(numbers)]


def _stated(table: Document) -> Document:
    return {key: value for key, value in table.items() if value is not None}
