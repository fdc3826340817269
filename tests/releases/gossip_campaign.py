"""The campaign of three agents behind `samples/gossip-v1` and `samples/gossip-v2`.

A sample has each site's store after `PAUSE` steps, and in `rest.json` what the release
that wrote it went on to pull and send. The noise is seeded, so every later release must
do the same. Releases 7708182 and f696092 both give `gossip-v1`.
"""

import hashlib
import json
import random

import networkx as nx

from fedbotorch import bandits

GRAPH = nx.path_graph(["oslo", "lyon", "graz"])
MEANS = {"oslo": [0.9, 0.4, 0.8], "lyon": [0.3, 0.8, 0.8], "graz": [0.2, 0.7, 0.8]}
PAUSE, HORIZON = 80, 1500


def agent(site, folder=None):
    storage = folder and folder / f"agent-{site}.db"
    options = {"horizon": HORIZON, "epsilon": 2.0, "insecure_seed": 0}
    return bandits.Agent(GRAPH, site, 3, storage=storage, **options)


def run(agents, stop):
    """Step the agents until `stop`, and return a summary of all that they did."""
    oslo, lyon, graz = agents
    seen = []
    for step in range(oslo.steps, stop):
        rng = random.Random(step)
        for each in agents:
            seen.append(arm := each.choose())
            each.observe(arm, rng.random() < MEANS[each.site][arm])
        if step % 10 == 0:
            for sender, reader in [
                (oslo, lyon),
                (graz, lyon),
                (lyon, oslo),
                (lyon, graz),
            ]:
                reader.receive(message := sender.message(reader.site))
                seen.append(json.loads(message))
    text = json.dumps(seen, sort_keys=True)
    return {
        "pulls": [list(each.pulls.values()) for each in agents],
        "active": [list(each.active) for each in agents],
        "transcript": hashlib.sha256(text.encode()).hexdigest(),
    }
