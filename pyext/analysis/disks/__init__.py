"""Makes the image of a drive at one time."""
