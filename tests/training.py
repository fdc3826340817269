"""Objectives that go by steps, for the tests of stopping, limits and fronts."""

import fedbotorch as fb
from tests.helpers import SQUARE, bowl

STEPS = 9
OPTIMISERS = fb.SearchSpace(
    {
        "optimizer": fb.Choice(["sgd", "adam"]),
        "x": fb.Float(0, 1),
        "schedule": fb.Choice(["flat", "step"], when={"optimizer": ["sgd"]}),
        "decay": fb.Float(0, 1, when={"schedule": ["step"]}),
    }
)
TWO = {"error": "minimize", "speed": "maximize"}


def federation(space=SQUARE, sites=("oslo", "lyon"), trials=5, **terms):
    return fb.Federation(
        space, sites, trials, **{"privacy": None, "steps": STEPS} | terms
    )


def epochs(site, params):
    for step in range(1, STEPS + 1):
        yield bowl(site, params) + 1 / step


def train(params):
    return epochs("oslo", params)


def resumable(site, params, trial):
    """Its checkpoint lists every step that it has trained."""
    for step, loss in enumerate(epochs(site, params), 1):
        if step > trial.step:
            with (trial.directory / "steps").open("a") as file:
                print(step, file=file)
            if not trial.report(step, loss):
                break
    (trial.directory / "model").write_text(str(trial.step))


def train_resumably(params, trial):
    resumable("oslo", params, trial)


def steps_trained(trial):
    return list(map(int, (trial.directory / "steps").read_text().split()))


def sized(site, params):
    for loss in epochs(site, params):
        yield {"value": loss, "size": params["x"]}


def traded(site, params):
    for loss in epochs(site, params):
        yield {"error": loss, "speed": params["x"]}


def optimiser_loss(site, params):
    """Its minimum, 0, needs both conditions to hold."""
    return (params["x"] - 0.3) ** 2 + 0.5 * (params.get("decay", 0) - 0.7) ** 2


def run_by_reports(tuner, objective=train):
    trial = tuner.ask()
    for step, score in enumerate(objective(trial.params), 1):
        if not tuner.report(trial, step, score):
            return tuner.trials[-1]
