"""Linux's signals in the numbers of the remote protocol, which are gdb's own."""

# By their numbers in the protocol, from 1.
_NAMES = (
    "HUP INT QUIT ILL TRAP ABRT EMT FPE KILL BUS SEGV SYS PIPE ALRM TERM URG STOP TSTP CONT CHLD "
    "TTIN TTOU IO XCPU XFSZ VTALRM PROF WINCH LOST USR1 USR2 PWR"
).split()


def remote_number(name: str) -> int | None:
    """For a name such as SIGSEGV."""
    short = name.removeprefix("SIG")
    return _NAMES.index(short) + 1 if short in _NAMES else None
