"""Choosing each arm's settings with Optuna, on seeds and tasks that are never reported."""
