"""Agents: a recurrent actor-critic whose weights persist, and learners that restart."""
