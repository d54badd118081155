"""Finds the accesses of different CPUs that race. See replay/engine/passes/races/."""
