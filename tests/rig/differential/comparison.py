"""Runs cases on the host and in the engine, and tells where they differ."""

import array
import random
import re
import subprocess
from collections import defaultdict

import backwalk as api
from builder.guests import build_kernel

from ..command import backwalk
from ..kernels import SOURCES, small_machine
from . import cases as layout
from .cases import FLAGS, LEGACY, MEMORY, REGISTERS, UPPER, WINDOW, XMM, can_lead, family, make_case
from .forms import host_flags

_FOLDER = SOURCES / "differential"
_SHARED = [_FOLDER / "cases.c", _FOLDER / "switch.S"]
_OPTIMIZED = ["-O2", "-fno-strict-aliasing", "-fno-tree-loop-distribute-patterns"]
_LARGELY_UNDEFINED = re.compile("extrq|insertq|repnz (mov|lod|sto)s")
_PARTS = {
    "memory": MEMORY,
    "upper": UPPER,
    "xmm": XMM,
    "st": LEGACY + 4,
    "mxcsr": LEGACY + 3,
    "x87": LEGACY,
    "register": REGISTERS,
    "flags": FLAGS,
    "rip": layout.RIP,
    "fault_page": layout.FAULT_PAGE,
    "vector": layout.VECTOR,
}


def seeded_cases(forms, seed, rounds, is_portable):
    """A form has its own seed, so its cases do not depend on which other forms the host has."""

    def case_of(number, form):
        generator = random.Random(
            f"{seed} {number // len(forms)} {form.is_32_bit} {form.encoded()}"
        )
        return make_case(
            form, number, generator, leaders[form.is_32_bit, family(form)], is_portable
        )

    leaders = defaultdict(list)
    for form in filter(can_lead, forms):
        leaders[form.is_32_bit, family(form)].append(form)
    if is_portable:
        forms = [form for form in forms if not _LARGELY_UNDEFINED.match(form.text)]
    return [case_of(number, form) for number, form in enumerate(forms * rounds)]


def write_cases(cases, folder):
    has_avx = "avx" in host_flags()
    path = folder / "cases"
    path.write_bytes(b"".join(case.packed(has_avx) for case in cases) + bytes(layout.LAYOUT.size))
    return path


def _changes(output):
    """For each case, the changed bits of the state by the number of their word."""
    words, at = array.array("Q", output), 1
    while at < len(words):
        end = at + 1 + 2 * words[at]
        yield dict(zip(words[at + 1 : end : 2], words[at + 2 : end : 2], strict=True))
        at = end


def on_host(cases_file):
    program = cases_file.with_name("host")
    # Low, since switch.S has absolute addresses, but with its heap above the cases.
    flags = [*_OPTIMIZED, "-mgeneral-regs-only", "-no-pie", "-Wl,-Ttext-segment=0x10000000"]
    subprocess.run(["cc", *flags, _FOLDER / "host.c", *_SHARED, "-o", program], check=True)
    with cases_file.open("rb") as given:
        return list(_changes(subprocess.check_output([program], stdin=given, timeout=300)))


def recorded_cases(cases_file):
    kernel, path = cases_file.with_name("guest.elf"), cases_file.with_name("guest.db")
    sources = [_FOLDER / "guest.c", *_SHARED, SOURCES / "boot.S"]
    build_kernel(sources, kernel, *_OPTIMIZED, "-DPAGING=4", f'-DCASES_FILE="{cases_file}"')
    # The model has next to none of the instruction sets, and a real CPU runs them all the same.
    machine = [*small_machine(kernel), "-cpu", "qemu64,+xsave,+xsaveopt,+avx", "-m", 128]
    done = backwalk("record", "-o", path, "--force", "--timeout", 300, "--", *machine)
    assert done.returncode == 1, done.stdout + done.stderr
    return path


def in_engine(path):
    with api.open(path) as recording, recording.replay() as machine:
        machine.seek(recording.end)
        size = int.from_bytes(machine.read(layout.OUTPUT, 8), "little")
        return list(_changes(machine.read(layout.OUTPUT, size)))


def _unsure_bytes(case):
    """Offsets from the operand: the padding of saved FPU state, and the last x87 instruction."""
    if case.has_name("f?xsave.*"):
        gaps = [at for at in range(32, 160) if at % 16 >= 10]
        unused = range(288 if case.form.is_32_bit else 416, 512)
        return [*range(5, 24), *gaps, *unused, *range(512, 520)]
    if case.has_name("fn(stenv|save)w"):
        return range(6, 14)
    if case.has_name("fn(stenv|save)"):
        return [2, 3, 6, 7, *range(10, 28)] if case.is_portable else range(12, 26)
    return []


def _unsure_bits(case):
    everything = 2**64 - 1
    bits = defaultdict(int, {FLAGS: layout.undefined_flags(case.form)})
    # Only the control, status and tag words are compared of the x87's environment.
    bits |= {LEGACY: everything << 40, LEGACY + 1: everything, LEGACY + 2: everything}
    for at in _unsure_bytes(case):
        word, byte = divmod(case.address - WINDOW + at, 8)
        bits[MEMORY + word] |= 0xFF << 8 * byte
    if case.form.is_32_bit:
        bits |= {REGISTERS + n: everything << 32 if n < 8 else everything for n in range(16)}
        bits |= {part + n: everything for part in (XMM, UPPER) for n in range(16, 32)}
    if not case.is_portable:
        return bits
    if case.has_name("fldcw|fn(stcw|stsw|stenvw?|clex)|fwait"):
        bits[LEGACY] |= 0x4700 << 16
    if case.has_name("fn(init|savew?)"):
        bits |= {LEGACY + 4 + n: everything for n in range(16)}
    if case.has_name("cvtpi2p.") and case.form.operand == "memory":
        bits |= {LEGACY + n: everything for n in (0, *range(4, 20))}
    if re.fullmatch("push[wd]? .s", case.form.text):
        top = MEMORY + (case.settings[layout.RSP] - WINDOW) // 8 - 1
        bits[top] |= 0 if case.form.prefix else everything << (48 if case.form.is_32_bit else 16)
    return bits


def _name_of(word):
    name, first = next(part for part in _PARTS.items() if word >= part[1])
    return f"{name}[{word - first}]"


def differences(cases, hosts, engines):
    """A line for each case that ends differently, with the bits that each side changed."""
    for case, host, engine in zip(cases, hosts, engines, strict=True):
        if host == engine:
            continue
        unsure = _unsure_bits(case)
        if words := [
            f"{_name_of(word)} host {host.get(word, 0):#x} engine {engine.get(word, 0):#x}"
            for word in sorted(host | engine)
            if (host.get(word, 0) ^ engine.get(word, 0)) & ~unsure[word]
        ]:
            bits = 32 if case.form.is_32_bit else 64
            where = f"{bits}-bit {case.code.hex()} at {case.address:#x}"
            yield f"{case.form.text} ({where}): {'; '.join(words[:4])}"
