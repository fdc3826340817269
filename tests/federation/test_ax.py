import math

import pytest
import torch

import fedbotorch as fb
from tests.helpers import run
from tests.manual import blocks, execute

SPACE = fb.SearchSpace({"width": fb.Float(10, 50), "lr": fb.Float(1e-4, 1, log=True)})


def loss(site, params):
    return (math.log10(params["lr"]) + 3) ** 2 / 16 + ((params["width"] - 40) / 40) ** 2


def next_loss(code, result):
    from ax.api.client import Client
    from ax.api.configs import RangeParameterConfig

    client, kind = Client(), {"parameter_type": "float"}
    client.configure_experiment(
        [
            RangeParameterConfig(name="lr", bounds=(1e-4, 1), scaling="log", **kind),
            RangeParameterConfig(name="width", bounds=(10, 50), **kind),
        ]
    )
    client.configure_optimization(objective="-loss")
    heard = {"federation": result.federation, "ballots": result.broadcasts}
    execute(code, client=client, order=["lr", "width"], **heard)
    for lr, width in [(0.5, 15.0), (0.3, 45.0), (0.03, 12.0)]:
        params = {"lr": lr, "width": width}
        client.complete_trial(client.attach_trial(params), {"loss": loss("", params)})
    torch.manual_seed(0)
    (params,) = client.get_next_trials(1).values()
    return loss("", params)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.slow
def test_the_manuals_recipe_leads_ax_to_the_optimum_from_three_far_trials():
    result = run("ballots", loss, SPACE, sites=30, trials=9)
    (code,) = blocks("botorch.md", "py")
    for wrong in (code.replace(", negate=True", ""), code.replace("order=order, ", "")):
        assert next_loss(code, result) < 0.03 < next_loss(wrong, result)
