"""Named parameters, and the conversion of their values to and from the unit cube."""

from collections.abc import Mapping, Sequence
from types import MappingProxyType
from typing import Any, Self

import torch
from torch import Tensor

from fedbotorch import checks as check
from fedbotorch.devices import on_cpu
from fedbotorch.errors import ArgumentError
from fedbotorch.space.axes import Axis, ChoiceAxis, DiscreteAxis, axis_of
from fedbotorch.space.encoded import EncodedSpace, Needs
from fedbotorch.space.parameters import Parameter, option_key

Params = dict[str, Any]


@on_cpu
class SearchSpace:
    """The settings that a site may try.

    A number takes one column of the unit cube and a `Choice` one for each option, in
    the order of `parameters`. `d` is the number of columns. A parameter whose `when`
    does not hold is absent from a setting, and ignored if it is given.

    Args:
        parameters: A `Float`, `Int` or `Choice` for each name.
        candidates: Restricts the search to these settings. Each suggestion then
            equals one of them exactly. A repeated entry counts once.

    Examples:
        >>> space = fb.SearchSpace({"x": fb.Float(0, 4), "act": fb.Choice(["a", "b"])})
        >>> space.encode({"x": 1.0, "act": "b"}).tolist()
        [0.25, 0.0, 1.0]
        >>> space.decode([0.5, 0.9, 0.2])
        {'x': 2.0, 'act': 'a'}
    """

    # The condition of each conditional parameter, with those of its parents.
    needs: Mapping[str, Needs] = MappingProxyType({})

    def __init__(
        self,
        parameters: Mapping[str, Parameter],
        *,
        candidates: Sequence[Mapping[str, Any]] | None = None,
    ) -> None:
        self._parameters = _checked_parameters(parameters)
        self._axes = {name: axis_of(p) for name, p in self._parameters.items()}
        check.integer(
            "the number of columns that parameters take (one per option of a Choice)",
            sum(axis.width for axis in self._axes.values()),
            high=check.MAX_COLUMNS,
        )
        self.needs = _resolve_conditions(self._parameters, self._axes)
        self._candidates = None if candidates is None else self._unique(candidates)
        points = None if self._candidates is None else self._encode(self._candidates)
        self._domain = EncodedSpace(self._axes, points, self.needs)

    @classmethod
    def from_optuna(cls, study: Any, *, conditions: bool = False) -> Self:
        """Make a space of the parameters that all of a study's complete trials share.

        They are sorted by name. Constant and conditional ones are left out.

        Args:
            conditions: Also take a parameter that the trials had under just some values
                of one other, such as a number of layers, if they have tried each of its
                values. It gets that condition, and comes after its parent.
        """
        check.extra("optuna", "optuna", "SearchSpace.from_optuna")
        from fedbotorch.space.from_optuna import parameters_of

        return cls(parameters_of(study, check.instance("conditions", conditions, bool)))

    @property
    def parameters(self) -> Mapping[str, Parameter]:
        """The parameters by name, read-only."""
        return MappingProxyType(self._parameters)

    @property
    def candidates(self) -> list[Params] | None:
        """A copy of the candidate list, or None."""
        return self._candidates and [dict(entry) for entry in self._candidates]

    @property
    def dim(self) -> int:
        """The number of columns, `d`."""
        return self._domain.dim

    @property
    def bounds(self) -> Tensor:
        """The unit cube as `optimize_acqf` takes it, `2 x d` in float64."""
        return torch.tensor([[0.0] * self.dim, [1.0] * self.dim], dtype=torch.float64)

    @property
    def domain(self) -> EncodedSpace:
        """The valid points of the unit cube, as the algorithms see them."""
        return self._domain

    @property
    def axes(self) -> Mapping[str, Axis]:
        """For each parameter, the map between its values and its columns."""
        return self._axes

    def encode(self, params: Mapping[str, Any] | Sequence[Mapping[str, Any]]) -> Tensor:
        """Map one setting to `d` numbers in [0, 1], or a list of `n` to `n x d`."""
        if isinstance(params, Mapping):
            return self._encode([self.checked("params", params)])[0]
        rows = enumerate(check.ordered("params", params))
        return self._encode([self.checked(f"params[{i}]", row) for i, row in rows])

    def encode_partial(self, params: Params) -> Tensor:
        """Encode a result of `partial`. Missing parameters count as inactive."""
        return self._encode([params])[0]

    def decode(self, X: Tensor) -> Any:
        """Map `d` numbers to the nearest valid setting, or `n x d` to a list."""
        try:
            X = torch.as_tensor(X, dtype=torch.float64, device="cpu").detach()
        except (TypeError, ValueError, RuntimeError):
            check.refuse("X", "a tensor of numbers", X)
        if X.ndim not in (1, 2) or X.shape[-1] != self.dim:
            check.refuse("X's shape", f"{self.dim} or n x {self.dim}", tuple(X.shape))
        check.all_finite("X", X)
        settings = self._decode(X.reshape(-1, self.dim).clamp(0, 1))
        return settings[0] if X.ndim == 1 else settings

    def _encode(self, rows: Sequence[Params]) -> Tensor:
        """Encode checked settings. Missing parameters count as inactive."""
        widths = [axis.width for axis in self._axes.values()]
        X = torch.zeros(len(rows), sum(widths), dtype=torch.float64)
        blocks = X.split(widths, -1)
        for (name, axis), block in zip(self._axes.items(), blocks, strict=True):
            having = [number for number, row in enumerate(rows) if name in row]
            values = [rows[number][name] for number in having]
            if isinstance(axis, ChoiceAxis):
                block[having, list(map(axis.number, values))] = 1.0
            else:
                block.fill_(0.5)[having] = axis.encode(values)
        return X

    def _decode(self, X: Tensor) -> list[Params]:
        if self._candidates is not None:
            return [dict(self._candidates[i]) for i in self._domain.nearest(X).tolist()]
        pairs = zip(self._axes.values(), self._domain.columns, strict=True)
        by_parameter = [axis.decode(X[:, columns]) for axis, columns in pairs]
        rows = zip(*by_parameter, strict=True)
        settings = [dict(zip(self._axes, row, strict=True)) for row in rows]
        if not self.needs:
            return settings
        return [
            {name: value for name, value in each.items() if self.exists(name, each)}
            for each in settings
        ]

    def exists(self, name: str, params: Params) -> bool:
        """Return whether `name` can be active, given some checked `params`."""
        axes: Mapping[str, Any] = self._axes
        return all(
            parent not in params or axes[parent].number(params[parent]) in options
            for parent, options in self.needs.get(name, {}).items()
        )

    def checked(self, label: str, params: object) -> Params:
        """Validate a setting and convert its types. Errors call it `label`."""
        given = self.partial(label, params)
        missing = [n for n in self._axes if n not in given and self.exists(n, given)]
        if missing:
            raise ArgumentError(f"{label} lacks the parameters {missing}")
        return given

    def partial(self, label: str, params: object) -> Params:
        """Validate a setting as `checked` does, but allow missing parameters."""
        if not isinstance(params, Mapping):
            check.refuse(label, "a dict from parameter names to values", params)
        if params.keys() != self._axes.keys():
            for name in params:
                check.one_of(f"each key of {label}", name, self._axes)
        given: Params = {}
        for name, axis in self._axes.items():
            if name in params and (name not in self.needs or self.exists(name, given)):
                given[name] = axis.checked(f"{label}[{name!r}]", params[name])
        return given

    def _unique(self, candidates: object) -> list[Params]:
        entries = check.ordered("candidates", candidates)
        check.integer("the number of candidates", len(entries), 1, check.MAX_CANDIDATES)
        rows = (self.checked(f"candidates[{i}]", e) for i, e in enumerate(entries))
        return list({(*r, *map(option_key, r.values())): r for r in rows}.values())

    def __repr__(self) -> str:
        listed = self._candidates and f", candidates=<{len(self._candidates)} settings>"
        return f"SearchSpace({self._parameters}{listed or ''})"


def _checked_parameters(parameters: object) -> dict[str, Parameter]:
    if not isinstance(parameters, Mapping):
        check.refuse("parameters", "a dict such as {'lr': Float(0, 1)}", parameters)
    check.integer("the number of parameters", len(parameters), 1, check.MAX_PARAMETERS)
    for name, parameter in parameters.items():
        check.text("each name in parameters", name)
        if not isinstance(parameter, Parameter):
            check.refuse(f"parameters[{name!r}]", "a Float, Int or Choice", parameter)
    return dict(parameters)


def _resolve_conditions(
    parameters: Mapping[str, Parameter], axes: Mapping[str, Axis]
) -> dict[str, Needs]:
    """Check each `when`, and combine it with the conditions of its parents."""
    needs: dict[str, Needs] = {}
    for name, parameter in parameters.items():
        label, own = f"the condition of {name!r}", Needs()
        for parent, options in (parameter.when or {}).items():
            check.one_of(f"each key in {label}", parent, parameters)
            if parent not in needs:
                raise ArgumentError(
                    f"{label} names {parent!r}, which must come earlier in parameters"
                )
            if not isinstance(axis := axes[parent], DiscreteAxis):
                raise ArgumentError(
                    f"{label} names {parent!r}, which is a Float without a step"
                )
            label_each = f"each value of {parent!r} in {label}"
            numbers = {axis.number(axis.checked(label_each, o)) for o in options}
            own = intersect(own, needs[parent] | {parent: numbers})
        if impossible := [parent for parent, numbers in own.items() if not numbers]:
            raise ArgumentError(
                f"{label} can never hold: no value of {impossible[0]!r} meets it"
            )
        needs[name] = own
    return {name: own for name, own in needs.items() if own}


def intersect(one: Needs, other: Needs) -> Needs:
    """Return the condition that holds where both conditions do."""
    return one | {name: one.get(name, each) & each for name, each in other.items()}
