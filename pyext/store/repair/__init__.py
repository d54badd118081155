"""Makes a copy that this version can read from a file that is damaged or of an older format."""
