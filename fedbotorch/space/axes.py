"""How each kind of parameter maps to its columns of the unit cube."""

import math
from abc import ABC, abstractmethod
from decimal import Decimal
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import one_hot

from fedbotorch import checks as check
from fedbotorch.space.parameters import (
    Choice,
    Float,
    Int,
    Option,
    Parameter,
    option_key,
)


class Axis(ABC):
    width: int = 1
    size: float = math.inf
    """The number of values that the parameter can take."""

    @abstractmethod
    def checked(self, name: str, value: Any) -> Any:
        """Return `value` in its declared type, or raise an error about `name`."""

    @abstractmethod
    def encode(self, values: list[Any]) -> Tensor:
        """Map `n` checked values to `n x width`."""

    @abstractmethod
    def decode(self, columns: Tensor) -> list[Any]:
        """Map `n x width` to the `n` nearest values."""


class DiscreteAxis(Axis):
    @abstractmethod
    def number(self, value: Any) -> int:
        """Return the index of a checked value."""

    @abstractmethod
    def value(self, index: int) -> Any:
        """Return the value that has this index."""

    @abstractmethod
    def index(self, columns: Tensor) -> Tensor:
        """Map `... x width` to the index of the nearest value, `...`."""

    @abstractmethod
    def place(self, index: Tensor) -> Tensor:
        """Map indices of values, `...`, to `... x width`."""

    def encode(self, values: list[Any]) -> Tensor:
        numbers = list(map(self.number, values))
        return self.place(torch.tensor(numbers, dtype=torch.long))

    def decode(self, columns: Tensor) -> list[Any]:
        return [self.value(index) for index in self.index(columns).tolist()]


class _Scale:
    """A linear or logarithmic map between `[low, high]` and `[0, 1]`."""

    def __init__(self, low: float, high: float, log: bool) -> None:
        self.log = log
        self.start, end = (math.log(low), math.log(high)) if log else (low, high)
        self.span = end - self.start

    def to_unit(self, values: Tensor) -> Tensor:
        values = values.log() if self.log else values
        return ((values - self.start) / self.span).clamp(0, 1)

    def from_unit(self, units: Tensor) -> Tensor:
        values = self.start + units * self.span
        return values.exp() if self.log else values


class ContinuousAxis(Axis):
    def __init__(self, parameter: Float) -> None:
        self.low, self.high = parameter.low, parameter.high
        self.scale = _Scale(self.low, self.high, parameter.log)

    def checked(self, name: str, value: Any) -> float:
        if not self.low <= check.finite(name, value) <= self.high:
            check.refuse(name, f"in [{self.low}, {self.high}]", value)
        return float(value)

    def between(self, low: float, high: float) -> list[float]:
        """Return the lowest and highest valid values in a range, or an empty list."""
        low, high = max(low, self.low), min(high, self.high)
        return [float(low), float(high)] if low <= high else []

    def encode(self, values: list[float]) -> Tensor:
        return self.scale.to_unit(torch.tensor(values, dtype=torch.float64))[:, None]

    def decode(self, columns: Tensor) -> list[float]:
        units, low, high = columns[:, 0], float(self.low), float(self.high)
        values = self.scale.from_unit(units).clamp_(low, high)
        pairs = zip(units.tolist(), values.tolist(), strict=True)
        return [low if u <= 0 else high if u >= 1 else value for u, value in pairs]


class SteppedAxis(DiscreteAxis):
    def __init__(self, parameter: Float | Int, step: float) -> None:
        self.kind = int if isinstance(parameter, Int) else float
        self.low, self.step = parameter.low, step
        # Decimal, so that three steps of 0.1 give 0.3.
        self._low, self._step = Decimal(repr(self.low)), Decimal(repr(step))
        steps = (Decimal(repr(parameter.high)) - self._low) / self._step
        self.size = int(steps + Decimal("1e-9")) + 1
        self.high = parameter.high
        # Half a step more at each end gives the end values their full share.
        start, end = self.low - step / 2, self.value(self.size - 1) + step / 2
        start = max(start, self.low / 2) if parameter.log else start
        self.scale = _Scale(start, end, parameter.log)

    def number(self, value: float) -> int:
        return round((value - self.low) / self.step)

    def value(self, index: int) -> float:
        return min(self.kind(self._low + index * self._step), self.high)

    def checked(self, name: str, value: Any) -> float:
        steps = (check.finite(name, value) - self.low) / self.step
        tolerance = 0 if self.kind is int else 1e-6
        if not -0.5 < steps < self.size - 0.5 or abs(steps - round(steps)) > tolerance:
            grid = f"in [{self.low}, {self.high}] in steps of {self.step}"
            check.refuse(name, grid, value)
        return self.kind(value)

    def between(self, low: float, high: float) -> list[float]:
        """Return the lowest and highest valid values in a range, or an empty list."""
        first = max(0, math.ceil((low - self.low) / self.step - 1e-9))
        last = min(self.size - 1, math.floor((high - self.low) / self.step + 1e-9))
        return [self.value(first), self.value(int(last))] if first <= last else []

    def index(self, columns: Tensor) -> Tensor:
        steps = (self.scale.from_unit(columns[..., 0]) - self.low) / self.step
        return steps.round().clamp(0, self.size - 1).long()

    def place(self, index: Tensor) -> Tensor:
        return self.scale.to_unit(self.low + index.double() * self.step)[..., None]


class ChoiceAxis(DiscreteAxis):
    """One indicator column for each option, so that no order is implied."""

    def __init__(self, parameter: Choice) -> None:
        self.options = parameter.options
        self.size = self.width = len(self.options)
        self._numbers = {option_key(o): i for i, o in enumerate(self.options)}

    def checked(self, name: str, value: Any) -> Option:
        value = check.unwrap(value)
        if not isinstance(value, Option) or option_key(value) not in self._numbers:
            check.refuse(name, f"one of {list(self.options)}", value)
        return self.options[self.number(value)]

    def number(self, value: Option) -> int:
        return self._numbers[option_key(value)]

    def value(self, index: int) -> Option:
        return self.options[index]

    def index(self, columns: Tensor) -> Tensor:
        return columns.argmax(-1)

    def place(self, index: Tensor) -> Tensor:
        return one_hot(index, self.width).double()


def axis_of(parameter: Parameter) -> Axis:
    if isinstance(parameter, Choice):
        return ChoiceAxis(parameter)
    if parameter.step is None:
        return ContinuousAxis(parameter)
    return SteppedAxis(parameter, parameter.step)
