"""Ballots: each site publishes one randomised vote on its public settings."""

from fedbotorch.sharing.ballots.method import Ballots

__all__ = ["Ballots"]
