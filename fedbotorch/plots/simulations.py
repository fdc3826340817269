"""Plots the results of `simulate`."""

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from fedbotorch import checks as check
from fedbotorch.devices import on_cpu
from fedbotorch.errors import ArgumentError
from fedbotorch.plots import drawing
from fedbotorch.sharing.registry import name_of, settings
from fedbotorch.simulation import SimulationResult

if TYPE_CHECKING:
    from matplotlib.axes import Axes

Runs = SimulationResult | Iterable[SimulationResult]
_Groups = dict[tuple[str, float], list[SimulationResult]]


@on_cpu
def convergence(
    results: Runs | Mapping[str, Runs], *, ax: "Axes | None" = None
) -> "Axes":
    """Plot the sites' mean best score so far, in a band of one standard error.

    Results with the same name and ε are repeats, and make one line whose band is over
    their seeds. For a single result the band is over its sites. A line runs from the
    last initial trial to `federation.trials`, and a site counts once it has a score.
    With `steps`, the x axis is the cost in full trainings, and a line starts once nine
    in ten of the sites that it ends with have a score.

    Args:
        results: One result or several, which are named after their methods, or a
            mapping from your own names to one or several. The legend adds the ε.
        ax: Where to draw. The default is a new figure.
    """
    groups = _groups(results)
    ax = drawing.axes(ax)
    drawing.progress(ax, _series(groups))
    by_cost = any(runs[0].federation.steps for runs in groups.values())
    ax.set_xlabel(f"{'cost in full trainings' if by_cost else 'trials'} at each site")
    _label_axes(ax, "best score so far", groups)
    return ax


@on_cpu
def privacy_utility(
    results: Runs | Mapping[str, Runs], *, ax: "Axes | None" = None
) -> "Axes":
    """Plot the mean of `convergence`'s line after the initial trials against ε.

    Where the results differ in their initial trials, the largest number counts.
    Results of the same name make one curve, with bars of one standard error. Those
    that share nothing, or share without privacy, are horizontal lines. The axis of ε
    is logarithmic if the budgets span about a decade or more.

    Args:
        results: As for `convergence`, usually at several budgets.
        ax: Where to draw. The default is a new figure.
    """
    groups = _groups(results)
    ax = drawing.axes(ax)
    drawing.trade_off(ax, _series(groups))
    _label_axes(ax, "best score so far, mean over trials", groups)
    return ax


def _groups(results: Runs | Mapping[str, Runs]) -> _Groups:
    """Group the results by name and ε, and check that each group holds repeats."""
    if isinstance(results, Mapping):
        named = [(str(k), run) for k, runs in results.items() for run in _listed(runs)]
    else:
        named = [(name_of(run.federation.method), run) for run in _listed(results)]
    check.integer("the number of results", len(named), 1)
    if len({run.federation.objective.sign for _, run in named}) > 1:
        raise ArgumentError("results must all minimize, or all maximize")
    groups: _Groups = {}
    for name, run in named:
        repeats = groups.setdefault((name, run.epsilon), [])
        repeats.append(run)
        first = _terms(repeats[0])
        if differences := [k for k, term in _terms(run).items() if term != first[k]]:
            raise ArgumentError(
                f"the results for {name!r} differ in their {differences[0]}, so they "
                "are not repeats. Give them names: {'one': results, 'other': results}"
            )
    return groups


def _listed(runs: Runs) -> list[SimulationResult]:
    several = [runs] if isinstance(runs, SimulationResult) else runs
    listed = check.ordered("results", several)
    check.integer("the number of results", len(listed), 1)
    return [check.instance("each result", run, SimulationResult) for run in listed]


def _terms(run: SimulationResult) -> dict[str, Any]:
    federation = run.federation
    return {
        "method": (type(federation.method), settings(federation.method)),
        "number of sites": len(federation.sites),
        "trials": federation.trials,
        "initial trials": federation.initial,
        "schedule": federation.schedule,
        "steps": federation.steps,
        "start": federation.start,
        "limits": federation.limits,
    }


def _series(groups: _Groups) -> list[drawing.Series]:
    series = []
    for (name, epsilon), repeats in groups.items():
        federation = repeats[0].federation
        first, last = federation.initial, federation.trials
        if federation.steps:
            # The initial trials cost about one full training, and none completes.
            first = min(2, last)
            bests = [r.best_values_at(range(first, last + 1)).numpy() for r in repeats]
            # A mean of the first few sites to complete one says little of the others.
            scored = np.isfinite(np.concatenate(bests)).sum(0)
            skipped = int(np.argmax(10 * scored >= 9 * scored[-1]))
            first, bests = first + skipped, [best[:, skipped:] for best in bests]
        else:
            bests = [run.best_values[:, first - 1 : last].numpy() for run in repeats]
        by_seed = np.stack([drawing.known_mean(best) for best in bests])
        values = by_seed if len(repeats) > 1 else bests[0]
        series.append(drawing.Series(name, epsilon, first, values))
    return series


def _label_axes(ax: "Axes", quantity: str, groups: _Groups) -> None:
    sign = next(iter(groups.values()))[0].federation.objective.sign
    better = "higher" if sign > 0 else "lower"
    ax.set_ylabel(f"{quantity}\n({better} is better)")
    over = sorted({"seeds" if len(runs) > 1 else "sites" for runs in groups.values()})
    title = f"± standard error over {' or '.join(over)}"
    ax.legend(title=title, title_fontsize="small", alignment="left")
