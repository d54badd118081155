"""The memory that each engine may use beside the guest's RAM."""

import os
import re

from ..errors import ArgumentError

SETTING = "BACKWALK_CACHE_MB"
DEFAULT_MEGABYTES = 512
# Below this the program itself no longer fits in its share.
FEWEST_MEGABYTES = 192
MOST_MEGABYTES = 4096


def cache_megabytes() -> int:
    text = os.environ.get(SETTING, "").strip() or str(DEFAULT_MEGABYTES)
    megabytes = int(text.replace(",", "")) if re.fullmatch("([0-9],)?[0-9]{3,9}", text) else 0
    if not FEWEST_MEGABYTES <= megabytes <= MOST_MEGABYTES:
        raise ArgumentError(
            f"{SETTING} must be a number from {FEWEST_MEGABYTES} to {MOST_MEGABYTES}, not {text!r}"
        )
    return megabytes
