"""Runs the same instructions on the host's CPU and in the engine."""
