"""The score by cost of stopping and of pausing, with one worker or several.

python benchmarks/stopping.py DIR

It is relative to each table's fixed figure for tuning alone with no stopping. Workers
take turns, one step each, so a run is repeatable.
"""

import argparse
import math
from collections.abc import Iterator, Sequence
from pathlib import Path

import torch

import fedbotorch as fb
from fedbotorch.bench.comparison import Contender, Problem
from fedbotorch.bench.lineup import stopping_lineup
from fedbotorch.bench.problems.tables import Table
from fedbotorch.estimate import Estimate
from fedbotorch.planning.runs import (
    NO_RESULT,
    UNSCORED_COST,
    quiet_federation,
    use_one_thread,
)

ALONE = {
    "lcbench_surrogate": 0.349,
    "taskset_adam8p": 0.456,
    "rbv2_xgboost_surrogate": 0.315,
    "arlbench_dqn": 0.467,
}
COSTS = range(3, 13)
# For each table, a problem for each seed.
Problems = Sequence[dict[int, Problem]]


def worker(
    tuner: fb.Tuner, problem: Problem, resume: bool, runs: list[dict]
) -> Iterator[None]:
    """Train one step at a time, and add each run of a trial to `runs` as it starts."""
    while tuner.remaining:
        trial = tuner.ask(resume=resume)
        runs.append(run := {"steps": 0})
        losses = list(problem.curve(tuner.site, trial.params))
        for step in range(trial.step + 1, problem.steps + 1):
            yield
            run["steps"] += 1
            if not tuner.report(trial, step, losses[step - 1]):
                break
        run["loss"] = losses[-1] if step == problem.steps else math.inf
        run["clock"] = sum(each["steps"] for each in runs)


def with_workers(problem: Problem, seed: int, resume: bool, count: int) -> list[float]:
    """Return the regret with runs paid in the order of starting, and by the clock."""
    terms = {"privacy": None, "method": "alone", "steps": problem.steps, "seed": seed}
    federation = quiet_federation(problem.space, problem.sites, problem.trials, **terms)
    found = []
    for site in federation.sites:
        tuner, runs = fb.Tuner(federation, site), []
        busy = [worker(tuner, problem, resume, runs) for _ in range(count)]
        while busy:
            busy = [each for each in busy if next(each, "done") is None]
        for number, run in enumerate(runs, 1):
            run["turn"] = sum(each["steps"] for each in runs[:number])
        for cost in COSTS:
            bests = (
                min(
                    r["loss"] if r[by] <= cost * problem.steps else math.inf
                    for r in runs
                )
                for by in ("turn", "clock")
            )
            found.append([NO_RESULT if best == math.inf else best for best in bests])
    return torch.tensor(found).mean(0).tolist()


def print_row(label: str, scores: torch.Tensor, first: torch.Tensor) -> None:
    """Print `tables x seeds` scores, their geometric mean, and its ratio to `first`."""

    def overall(scores: torch.Tensor) -> torch.Tensor:
        means = scores.mean(1, keepdim=True)
        return means.log().mean().exp() * (scores / means).mean(0)

    own, base = overall(scores), overall(first)
    # Pairing by seed removes the luck of which sites were drawn.
    ratio = own.mean() / base.mean() * (1 + own / own.mean() - base / base.mean())
    cells = (Estimate.of(each) for each in (*scores, own, ratio))
    print(
        f"| {label} |", *(f"{e.mean:.2f} ± {e.error:.2f} |" for e in cells), flush=True
    )


def regrets(
    problems: Problems, entries: Sequence[Contender]
) -> Iterator[tuple[str, torch.Tensor]]:
    for entry in entries:
        losses = [[entry.run(p, n).losses for n, p in own.items()] for own in problems]
        yield entry.label, torch.tensor(losses)[..., UNSCORED_COST:].mean(-1)


def regrets_with_workers(
    problems: Problems, resume: bool, counts: Sequence[int]
) -> Iterator[tuple[str, torch.Tensor]]:
    for count in counts:
        both = torch.tensor(
            [
                [with_workers(p, n, resume, count) for n, p in own.items()]
                for own in problems
            ]
        )
        yield f"workers: {count}", both[..., 0]
        if count > 1:
            yield "the same by the clock", both[..., 1]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument(
        "--methods",
        default="alone,alone+stop,alone+resume",
        help="any method's NAME, NAME+stop or NAME+resume, with commas",
    )
    parser.add_argument("--epsilon", type=float, default=3.0)
    parser.add_argument("--workers", type=int, nargs="+", help="counts to compare")
    parser.add_argument("--misleading", action="store_true")
    parser.add_argument("--sites", type=int, default=12)
    parser.add_argument("--seeds", type=int, default=16)
    parser.add_argument("--first-seed", type=int, default=0)
    arguments = parser.parse_args()
    if arguments.workers and arguments.methods not in ("alone+stop", "alone+resume"):
        parser.error("--workers needs --methods alone+stop or alone+resume")
    use_one_thread()
    seeds = range(arguments.first_seed, arguments.first_seed + arguments.seeds)
    problems = []
    for name in ALONE:
        path = arguments.folder / f"{name}.npz"
        table = Table.load(path, curves=True, conditions=True)
        table = table.misleading() if arguments.misleading else table
        problems.append(
            {n: table.problem(n, trials=12, sites=arguments.sites) for n in seeds}
        )
    if arguments.workers:
        resume = arguments.methods == "alone+resume"
        rows = regrets_with_workers(problems, resume, arguments.workers)
    else:
        names = arguments.methods.split(",")
        rows = regrets(problems, stopping_lineup(names, [arguments.epsilon], "replace"))
    print("| |", *(f"{n} |" for n in ALONE), "geometric mean | of the first row |")
    fixed, first = torch.tensor(list(ALONE.values()))[:, None], None
    for label, regret in rows:
        first = regret / fixed if first is None else first
        print_row(label, regret / fixed, first)


if __name__ == "__main__":
    main()
