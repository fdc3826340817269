"""Draws lines with error bands, for simulations and for the `bench` commands."""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from fedbotorch import checks as check
from fedbotorch.privacy.guarantee import upper_bound

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_LINE_STYLES = ("-", "--", ":", "-.", (0, (6, 1, 1, 1, 1, 1)))


class Series(NamedTuple):
    """The progress of one method at one budget.

    Attributes:
        name: The method's name. Series of the same name share a colour.
        first: The place of the last initial trial on the horizontal axis.
        values: The best so far from that trial on, `repeats x points`, or NaN.
    """

    name: str
    epsilon: float
    first: int
    values: np.ndarray


def axes(ax: "Axes | None") -> "Axes":
    check.extra("matplotlib", "plot", "A picture")
    if ax is None:
        from matplotlib import pyplot as plt

        return plt.subplots(layout="constrained")[1]
    from matplotlib.axes import Axes

    return check.instance("ax", ax, Axes)


def literal(text: object) -> str:
    """Keep matplotlib from reading a name as a formula."""
    return str(text).replace("$", r"\$")


def log_axis(ax: "Axes", ratio: float) -> None:
    """Make the x axis logarithmic, with plain numbers if its ends' `ratio` is small."""
    from matplotlib.ticker import LogLocator

    ax.set_xscale("log")
    if ratio < 1000:
        ax.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5) if ratio < 20 else (1, 3)))
        ax.xaxis.set_major_formatter("{x:g}")
        ax.tick_params("x", which="minor", labelbottom=False)


def line_with_band(ax: "Axes", x: np.ndarray, runs: np.ndarray, **style: Any) -> None:
    """Draw the mean of the rows of `runs`, in a band of one standard error."""
    mean, error = estimate(runs)
    (line,) = ax.plot(x, mean, marker="o" if len(x) == 1 else "", **style)
    band = x, mean - error, mean + error
    ax.fill_between(*band, color=line.get_color(), alpha=0.18, linewidth=0)
    ax.margins(x=0)
    ax.grid(alpha=0.3)


def progress(ax: "Axes", series: Sequence[Series]) -> None:
    """Draw a line for each series."""
    for colour, budgets in _by_name(ax, series):
        for each, style in zip(budgets, itertools.cycle(_LINE_STYLES)):
            x = each.first + np.arange(each.values.shape[1])
            label = _label(each, is_one_of_several=len(budgets) > 1)
            line_with_band(ax, x, each.values, color=colour, ls=style, label=label)
    ax.locator_params("x", integer=True, min_n_ticks=1)


def trade_off(ax: "Axes", series: Sequence[Series]) -> None:
    """Draw the mean after the initial trials against ε, with 0 and ∞ as flat lines."""
    # Methods differ in their initial trials, and their means must cover the same ones.
    start = max(each.first for each in series) + 1
    for colour, budgets in _by_name(ax, series):
        points = []
        for each in budgets:
            later = each.values[:, min(start - each.first, each.values.shape[1] - 1) :]
            mean, error = map(float, estimate(known_mean(later.T)))
            if _is_private(each):
                points.append((each.epsilon, mean, error))
                continue
            label = _label(each, is_one_of_several=len(budgets) > 1)
            style = "--" if each.epsilon else ":"
            ax.axhline(mean, color=colour, ls=style, label=label)
            if error > 0:
                ax.axhspan(mean - error, mean + error, color=colour, alpha=0.12, lw=0)
        if points:
            epsilons, means, errors = np.array(sorted(points)).T
            ax.plot(epsilons, means, "o-", color=colour, label=literal(budgets[0].name))
            ax.vlines(epsilons, means - errors, means + errors, color=colour)
    ax.set_xlabel("ε (lower is more private)")
    if not (spent := [each.epsilon for each in series if _is_private(each)]):
        ax.set_xticks([])
    elif max(spent) < 9 * min(spent):
        ax.set_xlim(0, 1.1 * max(spent))
    else:
        log_axis(ax, max(spent) / min(spent))
    ax.grid(alpha=0.3)


def known_mean(samples: np.ndarray) -> np.ndarray:
    """Return the mean of the rows, leaving out NaN, without `nanmean`'s warning."""
    with np.errstate(invalid="ignore"):
        return np.nansum(samples, 0) / np.isfinite(samples).sum(0)


def estimate(samples: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the mean of the rows and its standard error, which is NaN for one row."""
    mean, count = known_mean(samples), np.isfinite(samples).sum(0)
    with np.errstate(invalid="ignore"):
        return mean, np.sqrt(known_mean((samples - mean) ** 2) / (count - 1))


def _by_name(
    ax: "Axes", series: Sequence[Series]
) -> Iterator[tuple[Any, list[Series]]]:
    for name in dict.fromkeys(each.name for each in series):
        # An empty line takes the axes' next colour, after those already in use.
        (line,) = ax.plot([], [])
        line.remove()
        yield line.get_color(), [each for each in series if each.name == name]


def _is_private(series: Series) -> bool:
    return 0 < series.epsilon < math.inf


def _label(series: Series, *, is_one_of_several: bool) -> str:
    name = literal(series.name)
    if _is_private(series):
        return f"{name}, ε = {upper_bound(series.epsilon)}"
    if series.epsilon:
        return f"{name}, no privacy"
    return f"{name}, nothing shared" if is_one_of_several else name
