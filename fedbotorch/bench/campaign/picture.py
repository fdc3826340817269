"""The campaign's losses by epochs."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from fedbotorch.bench.campaign.comparison import Losses
from fedbotorch.bench.campaign.training import EPOCHS
from fedbotorch.plots.drawing import estimate

_LABELS = {
    "default": "the default",
    "optuna": "Optuna, TPE and Hyperband",
    "botorch": "stock BoTorch",
    "alone": "fedbotorch, alone",
    "federated": "fedbotorch, secure sum at ε = 3",
}
_TITLES = ("on the rows that tuning saw", "on rows that it never saw")


def save(path: Path, results: Mapping[str, Losses]) -> None:
    figure = Figure(figsize=(9, 3.9), dpi=100, layout="constrained")
    axes = figure.subplots(1, 2)
    for name, losses in results.items():
        colour = f"C{(7, 1, 4, 2, 0)[list(_LABELS).index(name)]}"
        for ax, each, title in zip(axes, losses, _TITLES, strict=True):
            mean, error = estimate(each.numpy())
            epochs = EPOCHS * np.arange(1, len(mean) + 1)
            ax.plot(epochs, mean, color=colour, label=_LABELS[name])
            ax.fill_between(
                epochs, mean - error, mean + error, color=colour, alpha=0.13, lw=0
            )
            ax.set(title=title, xlabel="epochs at each site", xmargin=0)
            ax.grid(alpha=0.3)
    axes[0].set_ylabel("Brier score of the chosen setting")
    figure.legend(
        *axes[0].get_legend_handles_labels(),
        loc="outside lower center",
        ncols=3,
        title="mean over sites, ± standard error over seeds",
        frameon=False,
    )
    figure.savefig(path)
