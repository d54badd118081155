"""Moving a replay through time, and reading the machine at the time where it stands."""
