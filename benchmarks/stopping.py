"""The score by cost of stopping and of pausing, with one worker or several.

python benchmarks/stopping.py DIR

It is relative to each table's fixed figure for tuning alone with no stopping. Workers
take turns, one step each, so a run is repeatable.
"""

import argparse
import math
from collections.abc import Iterator
from pathlib import Path

import torch

import fedbotorch as fb
from fedbotorch.bench.comparison import Problem
from fedbotorch.bench.lineup import stopping_lineup
from fedbotorch.bench.problems.tables import Table
from fedbotorch.estimate import Estimate
from fedbotorch.planning.runs import NO_RESULT, quiet_federation, use_one_thread

ALONE = {
    "lcbench_surrogate": 0.349,
    "taskset_adam8p": 0.456,
    "rbv2_xgboost_surrogate": 0.315,
    "arlbench_dqn": 0.467,
}
COSTS = range(3, 13)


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
    regrets = []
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
            regrets.append([NO_RESULT if best == math.inf else best for best in bests])
    return torch.tensor(regrets).mean(0).tolist()


def print_row(label: str, scores: torch.Tensor) -> None:
    """Print `tables x seeds` scores, and their geometric mean over the tables."""
    means = scores.mean(1, keepdim=True)
    overall = means.log().mean().exp() * (scores / means).mean(0)
    cells = (Estimate.of(each) for each in (*scores, overall))
    print(
        f"| {label} |", *(f"{e.mean:.2f} ± {e.error:.2f} |" for e in cells), flush=True
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--methods", default="alone+stop,alone+resume,shared-gp+resume")
    parser.add_argument("--workers", type=int, nargs="+", help="for the method alone")
    parser.add_argument("--misleading", action="store_true")
    parser.add_argument("--sites", type=int, default=12)
    parser.add_argument("--seeds", type=int, default=16)
    arguments = parser.parse_args()
    use_one_thread()
    seeds, problems = range(arguments.seeds), []
    for name in ALONE:
        path = arguments.folder / f"{name}.npz"
        table = Table.load(path, curves=True, conditions=True)
        table = table.misleading() if arguments.misleading else table
        problems.append(
            [table.problem(n, trials=12, sites=arguments.sites) for n in seeds]
        )
    fixed = torch.tensor(list(ALONE.values()))[:, None]
    print("| |", *(f"{name} |" for name in ALONE), "geometric mean |")
    for entry in stopping_lineup(arguments.methods.split(","), [3.0], "replace"):
        if not arguments.workers:
            losses = [[entry.run(own[n], n).losses for n in seeds] for own in problems]
            print_row(entry.label, torch.tensor(losses)[..., 2:].mean(-1) / fixed)
        for count in arguments.workers or ():
            both = torch.tensor(
                [
                    [with_workers(own[n], n, entry.resumes, count) for n in seeds]
                    for own in problems
                ]
            )
            print_row(f"{entry.label}, {count} workers", both[..., 0] / fixed)
            print_row("the same by the clock", both[..., 1] / fixed)


if __name__ == "__main__":
    main()
