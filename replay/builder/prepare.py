"""Does the steps of a build that have something to say, since pip would hide or bury their words.

Run it from replay/ as `python -m builder.prepare`.
"""

import sys

from . import BuildError, requirements, source


def main() -> None:
    requirements.check_requirements()
    tarball = source.qemu_tarball()
    if not source.is_pinned(tarball):
        print(
            f"Backwalk is tested with QEMU {source.VERSION}, but this build uses {tarball.name}. "
            "The engine is installed only if the kept recordings replay on it.",
            file=sys.stderr,
        )


if __name__ == "__main__":
    try:
        main()
    except BuildError as error:
        sys.exit(f"error: {error}")
