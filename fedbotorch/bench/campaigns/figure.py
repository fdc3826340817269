"""Draws the campaigns' losses against the epochs spent."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from fedbotorch.bench.campaigns.comparison import Losses
from fedbotorch.bench.campaigns.data import Campaign
from fedbotorch.formats.export import save_figure
from fedbotorch.plots import drawing
from fedbotorch.privacy.guarantee import upper_bound

_STYLES = {
    "default": ("black", "no tuning"),
    "random": ("C7", "random search"),
    "optuna": ("C1", "Optuna, TPE and Hyperband"),
    "syne-tune": ("C3", "Syne Tune, ASHACQR"),
    "botorch": ("C4", "stock BoTorch"),
    "alone": ("C2", "fedbotorch, alone"),
    "unshared": ("C8", "fedbotorch, no ballot arrives"),
    "federated": ("C0", "fedbotorch, ballots at ε = {}"),
    "board": ("C9", "fedbotorch, a real board at ε = {}"),
}
_ROWS = "validation loss", "held-out loss"


def save(
    path: Path,
    results: Sequence[tuple[Campaign, Mapping[str, Losses]]],
    epsilon: float,
) -> None:
    """Draw a column for each campaign, with its validation and held-out losses."""
    size = max(3.5 * len(results), 8), 6.2
    figure = Figure(figsize=size, dpi=100, layout="constrained")
    axes = figure.subplots(2, len(results), sharex=True, squeeze=False)
    for column, (campaign, tuners) in zip(axes.T, results, strict=True):
        column[0].set_title(f"{campaign.name}, {campaign.sites} sites")
        column[1].set_xlabel("epochs at each site")
        for row, ax in enumerate(column):
            for name, losses in tuners.items():
                colour, label = _STYLES[name]
                runs = losses[row].numpy()
                x = 1 + np.arange(runs.shape[1])
                drawing.line_with_band(
                    ax, x, runs, color=colour, label=label.format(upper_bound(epsilon))
                )
            # The first trainings' losses would hide the differences that matter.
            means = np.stack([losses[row].mean(0) for losses in tuners.values()])
            low, high = means.min(), np.median(means[:, len(x) // 4])
            ax.set_ylim(low - 0.1 * (high - low) - 1e-4, high + 0.2 * (high - low))
    for ax, rows in zip(axes[:, 0], _ROWS, strict=True):
        ax.set_ylabel(f"{rows} (Brier score)")
    figure.legend(
        *axes[0, 0].get_legend_handles_labels(),
        loc="outside lower center",
        ncols=3,
        title="each site's chosen model: mean over sites, ± standard error over seeds",
        frameon=False,
    )
    save_figure(figure, path)
