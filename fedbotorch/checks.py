"""Argument checks. Each returns a plain Python value, or raises `ArgumentError`."""

import difflib
import importlib.util
import math
import numbers
import os
import re
import reprlib
import unicodedata
from collections.abc import Collection, Iterable, Mapping, Set
from itertools import islice
from pathlib import Path
from typing import Any, NoReturn, TypeVar

from fedbotorch.errors import ArgumentError, FedBoTorchError

T = TypeVar("T")

MAX_SITES = 100_000
MAX_SECURE_SITES = 10_000
MAX_HOLDERS = 16
MAX_PARAMETERS = 100
MAX_COLUMNS = 1_000
MAX_CANDIDATES = 100_000
MAX_TRIALS = 2_000
MAX_STEPS = 10_000_000
MAX_OBJECTIVES = 4
MAX_METRICS = 100
MAX_LIMITS = 10
MAX_RECOMMENDED = 1_000
MAX_MESSAGE_BYTES = 16_000_000
MAX_FILE_BYTES = 64_000_000
MAX_NESTING = 32
_MAX_COMPARED = 5_000
_SURROGATE = re.compile("[\ud800-\udfff]")


def refuse(name: str, requirement: str, value: object) -> NoReturn:
    raise ArgumentError(f"{name} must be {requirement}, got {reprlib.repr(value)}")


def unwrap(value: Any) -> Any:
    """Unwrap a NumPy scalar or a tensor with no dimensions."""
    return value.item() if getattr(value, "ndim", None) == 0 else value


def integer(
    name: str, value: Any, low: float = -math.inf, high: float = math.inf
) -> int:
    value = unwrap(value)
    if isinstance(value, bool) or not isinstance(value, numbers.Integral):
        refuse(name, "an integer", value)
    value = int(value)
    if value < low:
        refuse(name, f"at least {low:,}", value)
    if value > high:
        refuse(name, f"at most {high:,}", value)
    return value


def finite(name: str, value: Any) -> float:
    value = unwrap(value)
    is_number = isinstance(value, numbers.Real) and not isinstance(value, bool)
    if not is_number or not -1e308 <= value <= 1e308:
        refuse(name, "a finite number", value)
    return float(value)


def positive(name: str, value: Any) -> float:
    if finite(name, value) <= 0:
        refuse(name, "above 0", value)
    return float(value)


def fraction(name: str, value: Any, *, allow_one: bool = False) -> float:
    number = finite(name, value)
    if not (0 < number < 1 or (allow_one and number == 1)):
        refuse(name, "in (0, 1]" if allow_one else "in (0, 1)", value)
    return number


def instance(name: str, value: T, kind: type) -> T:
    if not isinstance(value, kind):
        article = "an" if kind.__name__[0] in "AEIOUaeiou" else "a"
        refuse(name, f"{article} {kind.__name__}", value)
    return value


def secret(name: str, value: T, kind: type) -> T:
    """Check a type as `instance` does, but keep the value out of the error."""
    if not isinstance(value, kind):
        instance(name, type(value), kind)
    return value


def text(name: str, value: Any) -> str:
    """Accept a non-empty string with no lone surrogate, which could not be saved."""
    if not isinstance(value, str) or not value or _SURROGATE.search(value):
        refuse(name, "a non-empty string", value)
    return value


def path(name: str, value: Any) -> Path:
    spelled = os.fspath(value) if isinstance(value, os.PathLike) else value
    if not isinstance(spelled, str) or not spelled or "\0" in spelled:
        refuse(name, "a file's path", value)
    return Path(spelled)


def all_finite(name: str, values: Any) -> None:
    # NaN and infinity reach the extremes, which need no copy of a large tensor.
    if values.numel() and not all(map(math.isfinite, values.detach().aminmax())):
        raise ArgumentError(f"{name} must be finite, but holds NaN or infinity")


def tensor(name: str, value: Any, shape: tuple[int, ...]) -> Any:
    """Accept a finite tensor of exactly this shape, and return it as float64."""
    if not hasattr(value, "isfinite") or value.shape != shape:
        refuse(name, f"a tensor of shape {shape}", getattr(value, "shape", value))
    all_finite(name, value)
    return value.double()


def ordered(name: str, value: Any) -> list[Any]:
    """Accept any iterable whose order is the same on every machine."""
    is_iterable = isinstance(unwrap(value), Iterable)
    if not is_iterable or isinstance(value, str | bytes | Set | Mapping):
        refuse(name, "a list", value)
    return [unwrap(item) for item in value]


def nearest_hint(value: object, known: Iterable[str]) -> str:
    """Return "; did you mean ...?" with the known name nearest to `value`, or ""."""
    by_lowercase = {name.lower(): name for name in islice(known, _MAX_COMPARED)}
    nearest = difflib.get_close_matches(str(value)[:200].lower(), by_lowercase, n=1)
    return f"; did you mean {by_lowercase[nearest[0]]!r}?" if nearest else ""


def composed(name: object) -> str:
    """Normalise a name to NFC, so that equal accents are stored alike."""
    return unicodedata.normalize("NFC", name) if isinstance(name, str) else ""


def one_of(name: str, value: object, known: Collection[str]) -> str:
    if isinstance(value, str) and value in known:
        return value
    hint = nearest_hint(value, known)
    twins = [n for n in islice(known, _MAX_COMPARED) if composed(n) == composed(value)]
    if twins:
        hint = f"; that is {value!a}, and the one that looks like it is {twins[0]!a}"
    more = ", ..." if len(known) > 10 else ""
    listed = ", ".join(map(repr, islice(known, 10))) + more
    raise ArgumentError(
        f"{name} must be one of {listed}, got {reprlib.repr(value)}{hint}"
    )


def assign(frozen: object, **fields: object) -> None:
    """Store checked values on a frozen dataclass."""
    for name, value in fields.items():
        object.__setattr__(frozen, name, value)


def extra(module: str, name: str, feature: str) -> None:
    """Refuse `feature` unless `module`, from the extra `name`, is installed."""
    if importlib.util.find_spec(module) is None:
        raise FedBoTorchError(
            f'{feature} needs {module}. In the checkout, run: pip install ".[{name}]"'
        )
