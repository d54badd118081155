"""Thread-local variables for LLDB, which finds them only with a dynamic linker of its own.

Each becomes a macro in the prefix of LLDB's expressions. LLDB does not say which thread it has
selected, and has no base of FS in outer frames. So the macro tells the threads by their stacks.
"""

import re
from contextlib import suppress

from ...errors import Error
from ...linux.user import tls
from ...linux.user.programs import UserFile
from ...process import ProcessReplay

# Its private variables have names such as `current`, which would hide the program's.
_GLIBC = re.compile(r"libc\.so|libc-\d|ld-linux")


def _types(file: UserFile) -> dict[str, str]:
    """By a variable's name: the type of a pointer to it."""
    names = [
        name for name in tls.variables_of(file) if re.fullmatch(r"[A-Za-z]\w*", name, re.ASCII)
    ]
    if _GLIBC.match(file.name):
        return {"errno": "int *"} if "errno" in names else {}
    return {name: f"__typeof__(&{name})" for name in names}


def _block(process: ProcessReplay, file: UserFile) -> str:
    by_stack = {}
    for thread in process.threads:
        block = 0
        with suppress(Error):
            block = thread.tls_address(file)
        by_stack[thread.regs.rsp] = by_stack[thread.user_regs.rsp] = block
    # A sum, since LLDB cannot work out `?:` without running code.
    terms, below = ["0ul"], 0
    for sp, block in sorted(by_stack.items()):
        terms.append(f"($rsp >= {sp:#x}ul) * {(block - below) % 2**64:#x}ul")
        below = block
    return f"({' + '.join(terms)})"


def macros(process: ProcessReplay) -> str:
    lines: list[str] = []
    defined: set[str] = set()
    for number, file in enumerate(sorted(process.files, key=lambda file: not file.is_program)):
        if types := _types(file):
            lines.append(f"#define __backwalk_tls_{number} {_block(process, file)}")
        variables = tls.variables_of(file)
        for name in types.keys() - defined:
            address = f"__backwalk_tls_{number} + {variables[name].address}"
            lines.append(f"#define {name} (*({types[name]})({address}))")
            defined.add(name)
    return "".join(f"{line}\n" for line in lines)
