"""What is said of a core file that has been written."""

from pathlib import Path


def core_summary(path: Path, time: int, is_vmcore: bool) -> str:
    size = path.stat().st_blocks * 512 / 1e6
    caveat = "" if is_vmcore else "; memory holds no VMCOREINFO of Linux's, which crash needs"
    return f"wrote the core of time {time} to {path} ({size:.1f} MB on disk){caveat}"
