"""A strict pydantic base class. Import it lazily, since pydantic is slow to load."""

import reprlib
from typing import Annotated, Any, Self, TypeVar

from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator

from fedbotorch import checks as check
from fedbotorch.errors import FormatError

T = TypeVar("T")
# Without this, a long list of wrong items would be described item by item.
ListOf = Annotated[list[T], Field(fail_fast=True)]


class Schema(BaseModel):
    """A table with exactly these keys, whose values are never converted."""

    model_config = ConfigDict(strict=True, defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _has_known_keys(cls, table: Any) -> Any:
        if not isinstance(table, dict):
            raise ValueError(f"expected keys with values, got {reprlib.repr(table)}")
        for key in table:
            check.one_of("each key", key, cls.model_fields)
        return table

    @classmethod
    def read(cls, table: Any) -> Self:
        try:
            return cls.model_validate(table)
        except ValidationError as error:
            raise FormatError(_described(error.errors()[0])) from None

    def given(self) -> dict[str, Any]:
        """Return the keys and values, without the optional ones that are None."""
        fields = type(self).model_fields
        return {k: v for k, v in self if v is not None or fields[k].is_required()}


def _described(error: Any) -> str:
    parts = (f"[{p}]" if isinstance(p, int) else f".{p[:40]}" for p in error["loc"])
    place = "".join(parts).removeprefix(".")
    if error["type"] == "missing":
        return f"{place} is missing"
    if error["type"] == "value_error":
        return f"{place}: {error['ctx']['error']}".removeprefix(": ")
    if error["type"] == "too_long":
        most, found = error["ctx"]["max_length"], len(error["input"])
        return f"the number of {place} must be at most {most:,}, got {found}"
    requirement = error["msg"].replace("Input should", "must", 1)
    return f"{place} {requirement}, got {reprlib.repr(error['input'])}"
