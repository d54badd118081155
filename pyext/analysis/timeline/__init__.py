"""The life of some pages as one self-contained HTML page."""
