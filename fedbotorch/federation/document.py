"""A federation as plain data: what its files hold, and what its fingerprint covers."""

from __future__ import annotations

import hashlib
import json
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

from fedbotorch import _checks as check
from fedbotorch import _files
from fedbotorch.methods import Method, registry
from fedbotorch.privacy.budget import Privacy
from fedbotorch.space import Choice, Float, Int, SearchSpace
from fedbotorch.space.parameters import Parameter

if TYPE_CHECKING:
    from fedbotorch.federation.agreement import Federation

Document = dict[str, Any]

_HEADER: Document = {"format": "fedbotorch.federation", "version": 1}
_TYPES: dict[str, Any] = {"float": Float, "int": Int, "choice": Choice}
# TOML has no null, so this stands for None among options.
NONE = {"none": True}


def parse(text: str, suffix: str = "") -> Document:
    """JSON if it is called so or starts with a brace, as no TOML does; else TOML."""
    if suffix.lower() == ".json" or text.lstrip().startswith("{"):
        return parse_json(text)
    return _files.parse_toml(text, check.MAX_FILE_BYTES)


def parse_json(text: str | bytes) -> Document:
    return _files.parse_json(text, check.MAX_FILE_BYTES)


def of(federation: Federation) -> Document:
    """Every term, with the defaults spelled out, in the order of a file."""
    space, privacy, method = federation.space, federation.privacy, federation.method
    sites = federation.sites
    is_numbered = all(site == str(number) for number, site in enumerate(sites))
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
        "parameters": [_described(*each) for each in space.parameters.items()],
        "candidates": space.candidates,
    }


def to_json(federation: Federation) -> str:
    text = json.dumps(of(federation))
    with _files.naming("cannot write the federation"):
        return _files.as_text(text, check.MAX_FILE_BYTES)


def fingerprint(federation: Federation) -> str:
    """The digest of the terms as stated, so without the calibrated noise.

    What is None is left out. A setting that is added later must therefore default to
    None, and the old fingerprints stay.
    """
    method = federation.method
    terms = _stated(of(federation))
    del terms["version"]
    terms["sites"] = federation._roster
    terms["method"] = _stated(terms["method"]) | {
        "name": registry.family(method),
        "sample_rate": float(method.sample_rate),
    }
    canonical = json.dumps(terms, sort_keys=True, separators=(",", ":"))
    return hashlib.sha256(canonical.encode()).hexdigest()


def arguments(document: Document) -> dict[str, Any]:
    """`Federation`'s arguments. Whoever types a file may leave out its header."""
    from fedbotorch.federation import schema

    _files.check_format(_HEADER | document, _HEADER["format"], _HEADER["version"])
    file = schema.File.read(document)
    terms = ("name", "sites", "trials", "initial", "direction", "schedule", "seed")
    return {
        **{key: getattr(file, key) for key in terms},
        "space": _space(file.parameters, file.candidates),
        "privacy": _privacy(file.privacy),
        "method": _method(file.method),
    }


def _space(tables: list[Document], candidates: list[Document] | None) -> SearchSpace:
    from fedbotorch.federation.schema import PARAMETERS

    check.integer("the number of parameters", len(tables), 1, check.MAX_PARAMETERS)
    parameters = {}
    for number, table in enumerate(tables):
        with _files.naming(f"parameters[{number}]"):
            kind = check.one_of("type", table.get("type"), _TYPES)
            fields = PARAMETERS[kind].read(table).given()
            name, _ = fields.pop("name"), fields.pop("type")
            if name in parameters:
                check.refuse("name", "that of one parameter only", name)
            parameters[name] = _TYPES[kind](**_with_none(fields))
    if candidates is not None:
        check.integer(
            "the number of candidates", len(candidates), 1, check.MAX_CANDIDATES
        )
        candidates = [_with_none(entry) for entry in candidates]
    return SearchSpace(parameters, candidates=candidates)


def _privacy(stated: Any) -> Privacy | None:
    from fedbotorch.federation import schema

    if stated in (None, "none"):
        return None
    if not isinstance(stated, dict):
        check.refuse("privacy", 'a table with epsilon and delta, or "none"', stated)
    with _files.naming("privacy"):
        return Privacy(**schema.Privacy.read(stated).given())


def _method(stated: Any) -> Method:
    changes = dict(stated) if isinstance(stated, dict) else {"name": stated}
    name = check.one_of(
        "the method's name", changes.pop("name", None), registry.METHODS
    )
    return registry.configured(name, changes)


def _described(name: str, parameter: Parameter) -> Document:
    kind = next(key for key, made in _TYPES.items() if isinstance(parameter, made))
    if isinstance(parameter, Choice):
        return {"name": name, "type": kind, "options": list(parameter.options)}
    return {"name": name, "type": kind, **_stated(asdict(parameter))}


def _stated(table: Document) -> Document:
    return {key: value for key, value in table.items() if value is not None}


def _with_none(table: Document) -> Document:
    def restored(value: Any) -> Any:
        if isinstance(value, list):
            return [restored(item) for item in value]
        return None if value == NONE else value

    return {key: restored(value) for key, value in table.items()}
