"""Gossip_UCB and its kin: their `rules`, one real `peer`, and a simulated `run`."""
