"""A site's training code. The tests copy it to each node's folder, as train.py."""

import logging
import threading
from pathlib import Path

IN_EXCEPTION, IN_DATA, IN_SCORES = "marker-of-exception", "marker-of-data", "7319.42"


def objective(site, params):
    if params["x"] > 0.6:
        raise ValueError(f"{IN_EXCEPTION} in the row {IN_DATA}")
    loss = (params["x"] - 0.2 - ord(site[0]) / 1000) ** 2 + (params["y"] - 0.6) ** 2
    return float(IN_SCORES) + loss / 1000


def train(params):
    """Counts its calls, and never returns from the one whose number is in "hold"."""
    print(IN_DATA)
    logging.getLogger("flwr").warning(IN_DATA)
    with Path("calls").open("a") as calls:
        calls.write(".")
    hold = Path("hold")
    if hold.exists() and len(Path("calls").read_text()) == int(hold.read_text()):
        hold.rename("held")
        threading.Event().wait()
    return objective(Path.cwd().name, params)
