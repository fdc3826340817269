"""What passes between the server and the sites: JSON, never pickle.

torch and pydantic load only when a message is read.
"""

from __future__ import annotations

import hashlib
import json
import math
from dataclasses import dataclass, fields
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Self, TypeVar

from fedbotorch import checks as check
from fedbotorch.errors import ArgumentError
from fedbotorch.formats import check_format, naming, parse_json, read_text

if TYPE_CHECKING:
    from torch import Tensor

_VERSION = 1


@dataclass(frozen=True, kw_only=True, eq=False)
class _Message:
    _KIND: ClassVar[str]

    round: int
    fingerprint: str | None = None

    def __post_init__(self) -> None:
        check.settle(self, round=check.integer("round", self.round, 0))
        if self.fingerprint is not None:
            check.instance("fingerprint", self.fingerprint, str)

    def to_json(self) -> str:
        """The message as one line of JSON, with its format version."""
        if self.fingerprint is None:
            raise ArgumentError(
                f"this {self._KIND} has no fingerprint; give it its federation's"
            )
        header = {"format": f"fedbotorch.{self._KIND}", "version": _VERSION}
        return json.dumps(header | self._content(), separators=(",", ":"))

    @classmethod
    def from_json(cls, text: str | bytes) -> Self:
        """Read what `to_json` wrote. Anything else gets a `FedBoTorchError`."""
        from fedbotorch.formats.message_schema import SCHEMAS

        with naming(f"cannot read the {cls._KIND}"):
            document = parse_json(text, check.MAX_MESSAGE_BYTES)
            check_format(document, f"fedbotorch.{cls._KIND}", _VERSION)
            content = SCHEMAS[cls._KIND].read(document).given()
            del content["format"], content["version"]
            for key in content.keys() & {"vector", "vectors"}:
                content[key] = _tensor(content[key])
            return cls(**content)

    def _content(self) -> dict[str, Any]:
        values = [(each.name, getattr(self, each.name)) for each in fields(self)]
        return {k: _listed(v.tolist()) if hasattr(v, "ndim") else v for k, v in values}

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Message) and self._content() == other._content()


@dataclass(frozen=True, kw_only=True, eq=False)
class Update(_Message):
    """What a site sends to the server for a round. No noise protects it yet.

    Attributes:
        site: The sender's name on the roster.
        round: The round, from 0.
        vector: The site's summary, `M` in float64.
        fingerprint: Its federation's. JSON needs it.

    Examples:
        >>> update = fb.Update(site="a", round=0, vector=torch.ones(3), fingerprint="f")
        >>> fb.Update.from_json(update.to_json()) == update
        True
    """

    _KIND = "update"

    site: str
    vector: Tensor

    def __post_init__(self) -> None:
        super().__post_init__()
        check.instance("site", self.site, str)
        check.settle(self, vector=_numbers("vector", self.vector, ndim=1))


@dataclass(frozen=True, kw_only=True, eq=False)
class Broadcast(_Message):
    """What the server sends to every site after a round.

    Attributes:
        round: The round, from 0.
        vectors: The released aggregates, `P x M` in float64.
        fingerprint: Its federation's. JSON needs it.

    Examples:
        >>> broadcast = fb.Broadcast(round=0, vectors=torch.ones(1, 3), fingerprint="f")
        >>> fb.Broadcast.from_json(broadcast.to_json()).vectors.shape
        torch.Size([1, 3])
    """

    _KIND = "broadcast"

    vectors: Tensor

    def __post_init__(self) -> None:
        super().__post_init__()
        check.settle(self, vectors=_numbers("vectors", self.vectors, ndim=2))


_Kind = TypeVar("_Kind", Update, Broadcast)


def text_of(message: Update | Broadcast) -> str:
    """The content of the message's file."""
    return message.to_json() + "\n"


def digest_of(message: Update | Broadcast) -> str:
    """What `sha256sum` prints for the message's file."""
    return hashlib.sha256(text_of(message).encode()).hexdigest()


def read_message(path: Path, kind: type[_Kind]) -> _Kind:
    text = read_text(path, check.MAX_MESSAGE_BYTES)
    with naming(path):
        return kind.from_json(text)


def _numbers(name: str, values: Any, ndim: int) -> Tensor:
    if not hasattr(values, "detach") or values.ndim != ndim:
        shape = "M" if ndim == 1 else "P x M"
        check.refuse(
            name, f"a tensor of shape {shape}", getattr(values, "shape", values)
        )
    return values.detach().double()


def _listed(values: list[Any]) -> list[Any]:
    """JSON has no NaN or infinity, so null stands for them."""
    if values and isinstance(values[0], list):
        return [_listed(row) for row in values]
    return [value if math.isfinite(value) else None for value in values]


def _tensor(values: list[Any]) -> Tensor:
    import numpy as np
    import torch

    try:
        return torch.from_numpy(np.array(values, dtype=np.float64))
    except ValueError:
        raise ArgumentError("its vectors differ in length") from None
