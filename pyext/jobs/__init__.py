"""Where the jobs on a recording's intervals run: here, beside a recorder, or on a cluster."""
