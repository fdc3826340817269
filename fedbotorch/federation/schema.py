"""The keys and types of a federation file. The constructors check the values."""

from typing import Annotated, Any, ClassVar

from pydantic import BeforeValidator, Field, PlainValidator, field_validator

from fedbotorch import checks as check
from fedbotorch import space
from fedbotorch.formats.schema import ListOf, Schema, worded
from fedbotorch.methods.registry import EARLIER_DEFAULT
from fedbotorch.space.parameters import Option

# TOML has no null, so the table { none = true } stands for it.
_NONE = BeforeValidator(lambda value: None if value == {"none": True} else value)

_Integer = Annotated[int, worded("an integer")]
_Number = Annotated[float, worded("a finite number")]
_Option = Annotated[Option, worded("a string, number, bool or None"), _NONE]
# One option stands for a list of it.
_Options = Annotated[
    ListOf[_Option],
    BeforeValidator(lambda value: value if isinstance(value, list) else [value]),
]


class _Parameter(Schema):
    makes: ClassVar[type]
    name: str
    type: str
    when: dict[str, _Options] | None = None

    def parameter(self) -> Any:
        given = self.given()
        del given["name"], given["type"]
        return self.makes(**given)


class _Float(_Parameter):
    makes = space.Float
    low: _Number
    high: _Number
    log: bool | None = None
    step: Annotated[_Number | None, _NONE] = None


class _Int(_Parameter):
    makes = space.Int
    low: _Integer
    high: _Integer
    log: bool | None = None
    step: _Integer | None = None


class _Choice(_Parameter):
    makes = space.Choice
    options: ListOf[_Option]


_TYPES: dict[str, type[_Parameter]] = {"float": _Float, "int": _Int, "choice": _Choice}


def _of_its_type(table: Any) -> _Parameter:
    kind = check.instance("each parameter", table, dict).get("type")
    return _TYPES[check.one_of("type", kind, _TYPES)].model_validate(table)


class _Privacy(Schema):
    epsilon: _Number | None = None
    delta: _Number
    noise_multiplier: _Number | None = None
    accountant: str | None = None
    neighbours: str | None = None


class _Secure(Schema):
    # `SecureSum` checks the keys, and never shows one that may be a secret.
    sites: dict[str, Any]
    holders: dict[str, Any]
    colluding: _Integer | None = None


class _Limit(Schema):
    low: _Number | None = None
    high: _Number | None = None


class File(Schema):
    format: str | None = None
    version: int | None = None
    name: str | None = None
    sites: Annotated[int | ListOf[str], worded("a list of names, or a count")]
    trials: _Integer
    initial: _Integer | None = None
    direction: Annotated[str | dict[str, str], worded("a word, or a table of them")] = (
        "minimize"
    )
    schedule: ListOf[Annotated[int | float, worded("a number")]] | None = None
    steps: _Integer | None = None
    start: ListOf[dict[str, _Option]] | None = None
    limits: dict[str, _Limit] | None = None
    seed: _Integer = 0
    privacy: _Privacy | None
    secure: _Secure | None = None
    notes: dict[str, str] | None = None
    # What a file of version 1 means by naming none, whatever Python's default is.
    method: Annotated[str | dict[str, Any], worded("a name, or a table")] = (
        EARLIER_DEFAULT
    )
    parameters: Annotated[
        ListOf[Annotated[_Parameter, PlainValidator(_of_its_type)]],
        Field(max_length=check.MAX_PARAMETERS),
    ]
    candidates: ListOf[dict[str, _Option]] | None = Field(
        None, max_length=check.MAX_CANDIDATES
    )

    @field_validator("privacy", mode="before")
    @classmethod
    def _none_in_words(cls, stated: Any) -> Any:
        if stated not in (None, "none") and not isinstance(stated, dict):
            check.refuse("it", 'a table with epsilon and delta, or "none"', stated)
        return None if stated == "none" else stated
