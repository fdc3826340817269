"""The tables and the JSON of a comparison of tuning methods."""

import math
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from fedbotorch.cli import output
from fedbotorch.privacy.budget import upper_bound

if TYPE_CHECKING:
    from fedbotorch.bench.comparison import Curves, Estimate


def print_json(
    metric: str, results: Mapping[str, Sequence["Curves"]], baseline: int = 0
) -> None:
    problems = {
        name: [_as_data(each, curves[baseline]) for each in curves]
        for name, curves in results.items()
    }
    output.print_data({"metric": metric, "problems": problems})


def print_curves(title: str, curves: Sequence["Curves"], baseline: int = 0) -> None:
    """Each contender's loss at a few rounds, and its change from one of them."""
    last = curves[0].losses.shape[-1] - 1
    rounds = sorted({0, last // 6, last // 2, last})
    # Contenders can differ in their seeds, so each row has its own count.
    seeds = max(len(each.losses) for each in curves)
    output.print_table(
        f"{title}: the best so far, mean{output.spread(seeds, 'seed', counted=False)}",
        ["method", "ε", "seeds", *(f"round {n}" for n in rounds), "all rounds"],
        [
            [
                each.label,
                upper_bound(each.epsilon),
                str(len(each.losses)),
                *(with_error(each.by_round[number]) for number in rounds),
                with_error(each.score),
            ]
            for each in curves
        ],
    )
    base = curves[baseline]
    rows = [
        [
            each.label,
            upper_bound(each.epsilon),
            _percent(each.change_from(base, first=last)),
            _percent(each.change_from(base)),
        ]
        for each in curves
        if each is not base
    ]
    if rows:
        output.print_table(
            f"The change from {base.label} at ε = {upper_bound(base.epsilon)}, on the "
            "same seeds",
            ["method", "ε", f"round {last}", "all rounds"],
            rows,
        )


def with_error(estimate: "Estimate") -> str:
    spread = "" if math.isnan(estimate.error) else f" ± {estimate.error:.4f}"
    return f"{estimate.mean:.4f}{spread}"


def _percent(change: "Estimate") -> str:
    """Empty where the baseline has no loss left."""
    if not math.isfinite(change.mean):
        return ""
    spread = "" if math.isnan(change.error) else f" ± {100 * change.error:.1f}"
    return f"{change.mean:+.1%}{spread}"


def _as_data(curves: "Curves", baseline: "Curves") -> dict[str, Any]:
    means, errors = zip(*curves.by_round, strict=True)
    change = curves.change_from(baseline)
    return {
        "method": curves.label,
        "epsilon": curves.epsilon,
        "score": curves.score.mean,
        "score_standard_error": curves.score.error,
        "baseline": baseline.label,
        "change": change.mean,
        "change_standard_error": change.error,
        "mean": list(means),
        "standard_error": list(errors),
        "by_seed": curves.losses.tolist(),
    }
