"""Draws the pictures of the tuning benchmarks."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

import numpy as np
from matplotlib import colormaps
from matplotlib.figure import Figure
from torch import Tensor

from fedbotorch.bench.comparison import MEANINGS, Curves, caption
from fedbotorch.bench.problems import synthetic
from fedbotorch.formats.export import save_figure
from fedbotorch.plots import drawing
from fedbotorch.privacy import Privacy

Results = Mapping[str, Sequence[Curves]]

_ROUNDS = "trials after the initial ones"
_TRADE_OFF = {
    "title": "privacy against utility",
    "ylabel": "mean over rounds (lower is better)",
}
_CAMPAIGN_STYLES = {
    "default": ("C7", "the default"),
    "optuna": ("C1", "Optuna, TPE and Hyperband"),
    "botorch": ("C4", "stock BoTorch"),
    "alone": ("C2", "fedbotorch, alone"),
    "federated": ("C0", "fedbotorch, ballots"),
    "secure": ("C9", "fedbotorch, secure sum"),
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


def save_campaign(
    path: Path, results: Mapping[str, Tensor], epochs: int, privacy: Privacy
) -> None:
    """Draw the campaign's validation and test losses against the epochs spent."""
    figure = Figure(figsize=(9, 3.9), dpi=100, layout="constrained")
    axes = figure.subplots(1, 2)
    titles = ("on the rows that tuning saw", "on rows that it never saw")
    for name, losses in results.items():
        colour, label = _CAMPAIGN_STYLES[name]
        if name in ("federated", "secure"):
            meaning = MEANINGS[privacy.neighbours if name == "secure" else "replace"]
            label += f" at ε = {privacy.epsilon:g}\n{meaning}"
        x = epochs * np.arange(1, losses.shape[-1] + 1)
        for ax, each, title in zip(axes, losses.numpy(), titles, strict=True):
            drawing.line_with_band(ax, x, each, color=colour, label=label)
            ax.set(title=title, xlabel="epochs at each site")
    axes[0].set_ylabel("Brier score of the chosen setting")
    figure.legend(
        *axes[0].get_legend_handles_labels(),
        loc="outside lower center",
        ncols=3,
        title="mean over sites, ± standard error over seeds",
        frameon=False,
    )
    save_figure(figure, path)


def _series(curves: Iterable[Curves]) -> list[drawing.Series]:
    return [drawing.Series(c.label, c.epsilon, 0, c.losses.numpy()) for c in curves]
