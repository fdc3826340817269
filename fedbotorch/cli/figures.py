"""The picture of a benchmark."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from matplotlib import colormaps
from matplotlib.backend_bases import FigureCanvasBase
from matplotlib.figure import Figure

from fedbotorch import _checks as check
from fedbotorch.plots import drawing
from fedbotorch.problems.comparison import Curves


def check_path(path: Path) -> None:
    formats = [f".{name}" for name in FigureCanvasBase.get_supported_filetypes()]
    check.one_of("the ending of --plot", path.suffix.lower(), formats)
    if not path.parent.is_dir() or path.is_dir():
        check.refuse("--plot", "a file in a folder that exists", str(path))


def save(path: Path, metric: str, results: Mapping[str, Sequence[Curves]]) -> None:
    """One row for each problem: progress by round, and privacy against utility."""
    figure = Figure(figsize=(14, 4.2 * len(results)), layout="constrained")
    rows = figure.subplots(len(results), 2, squeeze=False)
    for (name, curves), (left, right) in zip(results.items(), rows, strict=True):
        series = [
            drawing.Series(each.label, each.epsilon, 0, each.losses.numpy())
            for each in curves
        ]
        is_crowded = len({each.name for each in series}) > 10
        palette = colormaps["tab20" if is_crowded else "tab10"]
        for ax, draw in ((left, drawing.progress), (right, drawing.trade_off)):
            ax.set_prop_cycle(color=palette(range(palette.N)).tolist())
            draw(ax, series)
            ax.legend(loc="upper left", bbox_to_anchor=(1, 1), fontsize=8)
        left.set(
            title=f"{drawing.literal(name)}: progress",
            xlabel="trials after the initial ones",
            ylabel=f"{metric}, best so far",
        )
        right.set(
            title="privacy against utility", ylabel="mean over rounds (lower is better)"
        )
    figure.savefig(path, dpi=130)
