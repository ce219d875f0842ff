"""Evaluation of trained runs, traces of what they do, and figures."""
