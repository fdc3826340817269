"""Sites with no server find the arm that is best on average, by gossip."""

from fedbotorch.bandits.agent import Agent
from fedbotorch.bandits.result import BanditResult
from fedbotorch.bandits.rewards import Rewards
from fedbotorch.bandits.simulation import simulate

__all__ = ["Agent", "BanditResult", "Rewards", "simulate"]
