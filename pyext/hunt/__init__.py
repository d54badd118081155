"""Hunting races: seeded runs from one boot, until one fails."""
