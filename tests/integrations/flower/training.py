"""A site's training code. The tests copy it to each node's folder, as train.py."""

import logging
import multiprocessing
import threading
import time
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
    # A child that kept Flower's handler would end the whole task here.
    child = multiprocessing.get_context("fork").Process(target=time.sleep, args=[60])
    child.start()
    time.sleep(0.1)
    child.terminate()
    child.join()
    logging.getLogger("flwr").warning(IN_DATA)
    with Path("calls").open("a") as calls:
        calls.write(".")
    hold = Path("hold")
    if hold.exists() and len(Path("calls").read_text()) == int(hold.read_text()):
        hold.rename("held")
        threading.Event().wait()
    return objective(Path.cwd().name, params)
