"""Choose one setting for a model that the sites train together, by FedAvg in Flower.

    pip install ".[flower]"
    python examples/fedavg.py --sites 3

The server trains one joint model for each of three public settings, with Flower's own
FedAvg. Each site scores those models on its validation rows, and sends one ballot. No
score leaves a site. The data is scikit-learn's digits, dealt out among the sites.

At ε = 3 one vote in eleven is false, so three sites now and then choose a worse
setting. More sites make that rare.

ε covers the vote, and not the joint training: FedAvg shows the server each site's model
updates, which can reveal its training rows.

Run as a program, this file starts a SuperLink and SuperNodes on 127.0.0.1, and has them
run it as their app. That needs Linux, macOS or WSL, and takes a few minutes.
"""

import argparse
import json
import shutil
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from flwr.app import (
    ArrayRecord,
    ConfigRecord,
    Context,
    Message,
    MetricRecord,
    RecordDict,
)
from flwr.clientapp import ClientApp
from flwr.serverapp import Grid, ServerApp
from flwr.serverapp.strategy import FedAvg
from sklearn.datasets import load_digits
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

import fedbotorch as fb

server_app = ServerApp()
client_app = ClientApp()


def agreed(config: Mapping[str, Any]) -> "fb.Federation":
    """Return the terms. Real sites would each load their own copy of a file."""
    space = fb.SearchSpace(
        {"lr": fb.Float(0.01, 1.0, log=True), "epochs": fb.Int(1, 8)}
    )
    return fb.Federation(
        space,
        config["sites"],
        trials=3,
        privacy=fb.Privacy(epsilon=config["epsilon"]),
        method=fb.Ballots(common=True),
        # The setting that the sites use today is the first on the ballot.
        start=[{"lr": 0.01, "epochs": 1}],
    )


def data_of(site: int, sites: int) -> list[tuple[Tensor, Tensor]]:
    """Return a site's training rows and its validation rows."""
    images, labels = load_digits(return_X_y=True)
    X = torch.tensor(images[site::sites] / 8 - 1, dtype=torch.float32)
    y = torch.tensor(labels[site::sites])
    cut = 3 * len(y) // 4
    return [(X[:cut], y[:cut]), (X[cut:], y[cut:])]


def network(weights: ArrayRecord | None = None) -> nn.Module:
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(64, 32), nn.ReLU(), nn.Linear(32, 10))
    if weights is not None:
        model.load_state_dict(weights.to_torch_state_dict())
    return model


def fit(model: nn.Module, X: Tensor, y: Tensor, params: Mapping[str, Any]) -> None:
    optimizer = torch.optim.SGD(model.parameters(), lr=params["lr"])
    for _ in range(params["epochs"]):
        for rows in torch.randperm(len(y)).split(32):
            optimizer.zero_grad()
            cross_entropy(model(X[rows]), y[rows]).backward()
            optimizer.step()


@client_app.train()
def train(message: Message, context: Context) -> Message:
    """Do a site's part of a round of FedAvg. ε does not cover this reply."""
    (X, y), _ = data_of(context.node_config["site"], context.run_config["sites"])
    model = network(message.content["arrays"])
    fit(model, X, y, message.content["config"])
    reply = {
        "arrays": ArrayRecord(model.state_dict()),
        "metrics": MetricRecord({"num-examples": len(y)}),
    }
    return Message(RecordDict(reply), reply_to=message)


@client_app.query()
def vote(message: Message, context: Context) -> Message:
    """Score the joint models on the site's validation rows, and reply with a ballot."""
    site, federation = context.node_config["site"], agreed(context.run_config)
    _, (X, y) = data_of(site, len(federation.sites))
    settings = federation.public_settings(str(site))

    def validation_loss(params: dict[str, Any]) -> float:
        model = network(message.content[f"model-{settings.index(params)}"])
        return cross_entropy(model(X), y).item()

    # The store and the ledger make sure that a second request gets the same ballot.
    ledger = fb.Ledger("ledger.db", epsilon=federation.cost())
    tuner = fb.Tuner(federation, str(site), storage="site.db", ledger=ledger)
    tuner.optimize(validation_loss)
    ballot = ConfigRecord({"json": tuner.update(0).to_json()})
    return Message(RecordDict({"ballot": ballot}), reply_to=message)


@server_app.main()
def choose(grid: Grid, context: Context) -> None:
    federation, models = agreed(context.run_config), RecordDict()
    # FedAvg's own evaluation would send each site's exact score to the server.
    strategy = FedAvg(fraction_evaluate=0, min_train_nodes=len(federation.sites))
    for number, params in enumerate(federation.public_settings(federation.sites[0])):
        result = strategy.start(
            grid,
            ArrayRecord(network().state_dict()),
            num_rounds=context.run_config["rounds"],
            train_config=ConfigRecord(params),
        )
        models[f"model-{number}"] = result.arrays
    requests = [Message(models, node, "query") for node in grid.get_node_ids()]
    ballots = [
        fb.Ballot.from_json(reply.content["ballot"]["json"])
        for reply in grid.send_and_receive(requests, timeout=3600)
        if reply.has_content()
    ]
    ranking = [
        params | {"votes": sum(b.settings[b.choice] == params for b in ballots)}
        for params in federation.recommend(ballots, count=federation.trials)
    ]
    Path("ranking.json").write_text(json.dumps(ranking), encoding="utf-8")


def run_locally(root: Path, config: dict[str, Any]) -> list[dict[str, Any]]:
    """Run the two apps with a folder for each party, and return the ranking."""
    from fedbotorch.integrations.flower.local import LocalDeployment, write_toml

    (operator := root / "operator").mkdir(parents=True)
    shutil.copy(__file__, operator / "fedavg.py")
    app = {
        "publisher": "fedbotorch",
        "fab-include": ["/pyproject.toml", "/fedavg.py"],
        "components": {
            "serverapp": "fedavg:server_app",
            "clientapp": "fedavg:client_app",
        },
        "config": config,
    }
    project = {"name": "fedavg", "version": "1.0.0", "dependencies": []}
    tables = {"project": project, "tool": {"flwr": {"app": app}}}
    write_toml(operator / "pyproject.toml", tables)
    with LocalDeployment(operator) as flower:
        flower.start_link()
        for site in range(config["sites"]):
            (folder := root / f"site-{site}").mkdir()
            flower.register(folder)
            flower.start_node(folder, {"site": site})
        run = flower.start_run()
        flower.wait(run.has_ended, "the run to end")
    if not (ranking := operator / "ranking.json").exists():
        raise run.error("the run gave no ranking")
    return json.loads(ranking.read_text(encoding="utf-8"))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--sites", type=int, default=3, choices=range(2, 9))
    parser.add_argument("--rounds", type=int, default=3, help="of each FedAvg run")
    parser.add_argument("--epsilon", type=float, default=3.0)
    parser.add_argument("--folder", type=Path, help="keep the files in this new folder")
    config = vars(parser.parse_args())
    with tempfile.TemporaryDirectory() as temporary:
        root = (config.pop("folder") or Path(temporary)).resolve()
        agreed(config)  # Wrong terms are refused before anything starts.
        ranking = run_locally(root, config)
    for each in ranking:
        print("votes: {votes}  lr = {lr:.3g}, epochs = {epochs}".format_map(each))
    print(f"ε = {config['epsilon']:g} covers each vote, and not the joint training.")


if __name__ == "__main__":
    main()
