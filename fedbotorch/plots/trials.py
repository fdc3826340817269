"""Plots one site's trials."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from fedbotorch import checks as check
from fedbotorch.errors import ArgumentError
from fedbotorch.federation import Federation
from fedbotorch.plots import drawing
from fedbotorch.trials import ObjectiveSpec, Trial

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_CURVE_STYLES: dict[str, dict[str, Any]] = {
    "stopped": {"color": "0.6", "marker": "."},
    "paused": {"color": "0.6", "marker": "|"},
    "failed": {"color": "C3", "marker": "x"},
    "pending": {"color": "C2", "linestyle": ":", "marker": ">"},
    "complete": {"color": "C0", "alpha": 0.6, "marker": "."},
    "best": {"color": "C1", "linewidth": 2.5, "marker": "o"},
}


def front(
    federation: Federation,
    trials: Sequence[Trial],
    *,
    metrics: Sequence[str] | None = None,
    ax: "Axes | None" = None,
) -> "Axes":
    """Plot a site's complete trials by two metrics, with its Pareto front and limits.

    Args:
        trials: `tuner.trials`, or `result.trials[site]`.
        metrics: The two to draw. By default the first two of the objectives and the
            limited metrics. The front is always that of all the objectives.
        ax: Where to draw. The default is a new figure.
    """
    spec, trials = _checked(federation, trials)
    names = check.ordered("metrics", spec.required[:2] if metrics is None else metrics)
    if len(names) != 2:
        check.refuse("metrics", "the names of two metrics", names)
    complete = [trial for trial in trials if trial.state == "complete"]
    for trial in complete:
        for name in names:
            check.one_of("each of metrics", name, spec.metrics_of(trial))
    best, ax = spec.front(complete), drawing.axes(ax)
    outside = [trial for trial in complete if not spec.is_feasible(trial)]
    dominated = [t for t in complete if spec.is_feasible(t) and t not in best]
    for label, marker, colour, members in [
        ("outside the limits", "x", "C3", outside),
        ("beaten", ".", "0.6", dominated),
        ("front" if len(spec.signs) > 1 else "best", "o", "C0", best),
    ]:
        if members:
            x, y = ([spec.metrics_of(t)[name] for t in members] for name in names)
            ax.plot(x, y, marker, color=colour, label=label)
    for name, line in zip(names, (ax.axvline, ax.axhline), strict=True):
        for bound in spec.limits.get(name, ()):
            if bound is not None:
                line(bound, color="C3", linestyle="--", linewidth=1)
    ax.set(xlabel=_axis_label(spec, names[0]), ylabel=_axis_label(spec, names[1]))
    return _with_legend(ax)


def curves(
    federation: Federation,
    trials: Sequence[Trial],
    *,
    objective: str | None = None,
    ax: "Axes | None" = None,
) -> "Axes":
    """Plot a site's learning curves, with a mark where each trial ended.

    Args:
        federation: A federation with `steps`.
        trials: `tuner.trials`, or `result.trials[site]`.
        objective: Which of several to draw. The default is the first.
        ax: Where to draw. The default is a new figure.
    """
    spec, trials = _checked(federation, trials)
    if not spec.steps:
        raise ArgumentError("trials have curves only in a federation with steps=")
    name = next(iter(spec.signs)) if objective is None else objective
    check.one_of("objective", name, spec.signs)
    best, ax = spec.front(trials), drawing.axes(ax)
    for kind, style in _CURVE_STYLES.items():
        members = [t for t in trials if ("best" if t in best else t.state) == kind]
        for number, trial in enumerate(t for t in members if t.curve):
            scores = [spec.as_metrics(each)[name] for each in trial.curve]
            steps = trial.curve_steps or range(1, len(scores) + 1)
            label = "" if number else kind
            ax.plot(steps, scores, markevery=[-1], label=label, **style)
    ax.set(xlabel="step", ylabel=_axis_label(spec, name))
    ax.locator_params("x", integer=True)
    return _with_legend(ax)


def _checked(
    federation: Federation, trials: object
) -> tuple[ObjectiveSpec, list[Trial]]:
    spec = check.instance("federation", federation, Federation).objective
    listed = check.ordered("trials", trials)
    return spec, [check.instance("each trial", each, Trial) for each in listed]


def _axis_label(spec: ObjectiveSpec, name: str) -> str:
    if name not in spec.signs:
        return drawing.literal(name)
    better = "higher" if spec.signs[name] > 0 else "lower"
    return f"{drawing.literal(name)} ({better} is better)"


def _with_legend(ax: "Axes") -> "Axes":
    ax.grid(alpha=0.3)
    if ax.get_legend_handles_labels()[0]:
        ax.legend()
    return ax
