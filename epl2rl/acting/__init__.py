"""A trained agent in a loop of the user's own."""

from epl2rl.acting.agents import Agent, BatchedAgent

__all__ = ["Agent", "BatchedAgent"]
