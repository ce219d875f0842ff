"""The loops: collect a rollout, learn from it, and evaluate."""
