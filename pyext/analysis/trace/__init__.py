"""Memory traces: a replay's reads, writes and fetches, as Arrow batches or a Parquet file."""
