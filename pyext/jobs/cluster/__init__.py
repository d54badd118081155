"""Runs jobs on a Dask cluster, whose workers get their intervals from the client."""
