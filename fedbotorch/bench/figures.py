"""Draws the pictures of the tuning benchmarks."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from matplotlib import colormaps
from matplotlib.figure import Figure

from fedbotorch.bench.comparison import Curves, caption
from fedbotorch.bench.problems import synthetic
from fedbotorch.formats.export import save_figure
from fedbotorch.plots import drawing

Results = Mapping[str, Sequence[Curves]]

_ROUNDS = "trials after the initial ones"
_TRADE_OFF = {
    "title": "privacy against utility",
    "ylabel": "mean over rounds (lower is better)",
}


def save(path: Path, metric: str, results: Results, neighbours: str) -> None:
    """Draw a row for each problem: progress by round, and privacy against utility."""
    figure = Figure(figsize=(14, 4.2 * len(results)), layout="constrained")
    rows = figure.subplots(len(results), 2, squeeze=False)
    for (name, curves), (left, right) in zip(results.items(), rows, strict=True):
        series = _series(curves)
        is_crowded = len({each.name for each in series}) > 10
        palette = colormaps["tab20" if is_crowded else "tab10"]
        for ax, draw in ((left, drawing.progress), (right, drawing.trade_off)):
            ax.set_prop_cycle(color=palette(range(palette.N)).tolist())
            draw(ax, series)
            ax.legend(loc="upper left", bbox_to_anchor=(1, 1), fontsize=8)
        title = f"{drawing.literal(name)}: progress"
        left.set(title=title, xlabel=_ROUNDS, ylabel=f"{metric}, best so far")
        right.set(**_TRADE_OFF)
    figure.supxlabel(caption(neighbours, (each.name for each in series)), fontsize=9)
    save_figure(figure, path, dpi=130)


def save_sweeps(path: Path, metric: str, results: Results, neighbours: str) -> None:
    """Draw the synthetic experiment, with a panel for the methods and each sweep."""
    series = _series(*results.values())
    (base,) = (each for each in series if each.name == synthetic.BASE)

    def sweep(letter: str) -> list[drawing.Series]:
        return [base, *(each for each in series if f" {letter}=" in each.name)]

    others = [each for each in series if not each.name.startswith(synthetic.BASE)]
    panels = {"methods": [base, *others]}
    panels |= {title: sweep(letter) for letter, title in synthetic.SWEEPS.items()}
    figure = Figure(figsize=(14, 8), layout="constrained")
    *axes, last = figure.subplots(2, 3).flat
    for ax, (title, shown) in zip(axes, panels.items(), strict=True):
        drawing.progress(ax, shown)
        ax.set(title=title, xlabel=_ROUNDS, ylabel=f"{metric}, best so far")
        ax.set_yscale("log")
        ax.sharey(axes[0])
    by_noise = [each._replace(name=base.name) for each in sweep("z")]
    drawing.trade_off(last, [*by_noise, *others])
    last.set(**_TRADE_OFF)
    for ax in figure.axes:
        ax.legend(fontsize=8)
    figure.supxlabel(caption(neighbours, (each.name for each in series)), fontsize=9)
    save_figure(figure, path, dpi=110)


def _series(curves: Iterable[Curves]) -> list[drawing.Series]:
    return [drawing.Series(c.label, c.epsilon, 0, c.losses.numpy()) for c in curves]
