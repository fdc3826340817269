"""The keys of a federation file. The constructors check the values."""

from typing import Any

from fedbotorch._files.schema import ListOf, Schema


class File(Schema):
    format: Any = None
    version: Any = None
    name: Any = None
    sites: Any
    trials: Any
    initial: Any = None
    direction: Any = "minimize"
    schedule: Any = None
    seed: Any = 0
    privacy: Any
    method: Any = "shared-prior"
    parameters: ListOf[dict[str, Any]]
    candidates: ListOf[dict[str, Any]] | None = None


class Privacy(Schema):
    epsilon: Any = None
    delta: Any
    noise_multiplier: Any = None
    accountant: Any = None


class _Parameter(Schema):
    name: str
    type: str


class _Range(_Parameter):
    low: Any
    high: Any
    log: Any = None
    step: Any = None


class _Choice(_Parameter):
    options: list[Any]


PARAMETERS: dict[str, type[Schema]] = {
    "float": _Range,
    "int": _Range,
    "choice": _Choice,
}
