"""A trained agent in a loop of the user's own."""

from epl2rl.acting.agents import BatchedAgent
from epl2rl.acting.single import Agent

__all__ = ["Agent", "BatchedAgent"]
