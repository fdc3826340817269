"""`simulate`, and the checks of its arguments."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from concurrent.futures import Executor
from contextlib import contextmanager
from typing import Any

import torch

from fedbotorch import checks as check
from fedbotorch.devices import on_cpu
from fedbotorch.federation import Federation
from fedbotorch.formats.store import PathLike
from fedbotorch.optimizers import Optimizer
from fedbotorch.schedulers import Scheduler
from fedbotorch.simulation.job import Objective
from fedbotorch.simulation.result import SimulationResult
from fedbotorch.simulation.run import Progress, Simulation
from fedbotorch.site import SiteEngine
from fedbotorch.trials import directories
from fedbotorch.trials.running import Caller


@on_cpu
def simulate(
    federation: Federation,
    objective: Objective,
    *,
    seed: int = 0,
    optimizer: Optimizer | None = None,
    scheduler: Scheduler | None = None,
    executor: Executor | None = None,
    progress: bool | Progress | None = None,
    trials: Mapping[str, int] | None = None,
    absent: Mapping[str, Collection[int]] | None = None,
    resume: bool = False,
    keep: int | None = None,
    directory: PathLike | None = None,
    device: torch.device | str = "cpu",
) -> SimulationResult:
    """Run all of a federation's sites and its server in this process.

    The noise is seeded, so a simulation shows the utility and protects no one.

    Args:
        objective: `objective(site, params)` trains and returns a score. If it raises,
            or returns None, NaN or infinity, the trial fails and the run goes on.
            It may give a dict of metrics, and with `steps` yield after each step.
            If it has a parameter named `trial`, that gets the `RunningTrial`.
        seed: Keys the ballots' randomness, or the server's noise and subsampling.
        optimizer: Chooses every site's settings, in place of the method's usual one.
        scheduler: Stops every site's trials early, in place of `SuccessiveHalving`.
            An executor's workers must be able to import its class.
        executor: Runs the objective, for all sites at once. It changes no result.
            Threads need an objective that is safe in threads, and a process pool
            needs this call under `if __name__ == "__main__":`. If a Dask cluster loses
            a worker, the lost trials run again, and only one that loses a second
            worker fails. Dask retries too, so a trial that always crashes ends eight
            workers, or two if `distributed.scheduler.allowed-failures` is 0. If no
            worker is left, the run waits for one.
        progress: True for a bar, or a function of the trainings done and their total.
        trials: A budget of their own for some sites.
        absent: For some sites, the rounds in which they send no update.
        resume: Whether trials pause and resume, as in `Tuner.optimize`.
        keep: How many of each site's best trials keep their directories, as there.
        directory: Where the run makes a folder for its trials' directories. By default
            that is among the temporary files. An executor's workers must share it.
        device: Where the optimizer fits and scores its models, such as `"cuda"`. It
            needs float64. The objective keeps your default device, and messages
            and the result stay on the CPU.

    Raises:
        FedBoTorchError: If a site's objective keeps raising, or the executor
            can run no more. Its cause is the first exception, and its `result` holds
            the trials so far.

    Examples:
        >>> space = fb.SearchSpace({"x": fb.Float(0, 1)})
        >>> privacy = fb.Privacy(epsilon=3.0, delta=1e-5)
        >>> federation = fb.Federation(space, sites=20, trials=10, privacy=privacy)
        >>> result = fb.simulate(federation, lambda site, p: (p["x"] - 0.3) ** 2)
        >>> round(result.best["7"].params["x"], 1), round(result.epsilon, 2)
        (0.3, 3.0)
    """
    engine = SiteEngine(federation, None, optimizer, scheduler, device)
    if not callable(objective):
        check.refuse("objective", "a function of (site, params)", objective)
    if executor is not None and not hasattr(executor, "submit"):
        check.refuse("executor", "a concurrent.futures.Executor", executor)
    if not (progress is None or isinstance(progress, bool) or callable(progress)):
        check.refuse("progress", "a bool, or a function of (done, total)", progress)
    if directory is not None:
        directory = check.path("directory", directory).resolve()
    run = Simulation(
        engine,
        Caller(objective, resume),
        executor,
        seed=check.integer("seed", seed),
        budgets=_checked_budgets(federation, trials),
        absences=_checked_absences(federation, absent),
        resume=resume,
        keep=None if keep is None else check.integer("keep", keep, 1),
        root=directories.new_root(directory),
    )
    with _reporter(progress) as report:
        return run.finish(report)


@contextmanager
def _reporter(progress: bool | Progress | None) -> Iterator[Progress]:
    if progress is not True:
        yield progress or (lambda done, total: None)
        return
    from rich.console import Console
    from rich.progress import Progress as Bar

    with Bar(console=Console(stderr=True)) as bar:
        task = bar.add_task("Trials", total=None)
        yield lambda done, total: bar.update(task, completed=done, total=total)


def _by_site(name: str, values: object, federation: Federation) -> Mapping[str, Any]:
    if values is None:
        return {}
    if not isinstance(values, Mapping):
        check.refuse(name, "a dict by site name", values)
    for site in values:
        check.one_of(f"each key of {name}", site, federation.numbers)
    return values


def _checked_budgets(federation: Federation, trials: object) -> dict[str, int]:
    own = _by_site("trials", trials, federation)
    return {
        site: check.integer(
            f"trials[{site!r}]", own.get(site, federation.trials), 1, check.MAX_TRIALS
        )
        for site in federation.sites
    }


def _checked_absences(federation: Federation, absent: object) -> dict[str, set[int]]:
    missed = _by_site("absent", absent, federation)
    absences = {}
    for site in federation.sites:
        name, rounds = f"absent[{site!r}]", missed.get(site, ())
        if not isinstance(rounds, Iterable):
            check.refuse(name, "a list of rounds", rounds)
        absences[site] = {check.integer(f"each round in {name}", r, 0) for r in rounds}
    return absences
