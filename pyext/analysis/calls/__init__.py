"""The calls of a function, and the calls that led up to a time."""
