"""Gossip_UCB and its variants: the `rules`, a real `peer`, and a simulated `run`."""
