"""The tables of a recording: their schema, their checksums, and the seals of page versions."""
