"""Random programs, and a forward oracle of where each of their bytes has been.

The oracle never looks at a replay, nor at machine code. It writes an instruction, and at once
carries the trail of each byte over as the manual says. A trail is the labels of the instructions
that moved the byte, oldest first. The constants are few, so equal values say nothing.
"""

import random

from builder.guests import build_kernel

from .command import backwalk
from .kernels import SOURCES, Run, small_machine

ARENA, ALIAS = 0x180000, 0x40000000
# Offsets in the arena. The data lies across a page boundary.
DATA, DATA_SIZE = 0xFC0, 128
SAVE_AREAS, STACKS, TURN, DMA_REQUEST = (0x2E00, 0x3400), (0x5000, 0x6000), 0x7000, 0x7010
CONSTANTS = 0, 0, 1, 0x7F, -1, -128
SUFFIX = {1: "b", 2: "w", 4: "l", 8: "q"}
LEGACY = ["ax", "cx", "dx", "bx", "bp", "si", "di"]
VECTORS = 3


def spelled(register, size):
    if register.isdigit():
        return f"%r{register}" + {1: "b", 2: "w", 4: "d", 8: ""}[size]
    low = f"{register.removesuffix('x')}l"
    return "%" + {1: low, 2: register, 4: f"e{register}", 8: f"r{register}"}[size]


class Program:
    def __init__(self, seed, bits, length):
        self.random, self.bits = random.Random(f"{seed} {bits}"), bits
        self.word = 8 if bits == 64 else 4
        self.general = LEGACY + ["9", "14"] * (bits == 64)
        self.lines = [], []
        self.labels = 0
        # By ("memory", offset), or by a register, its CPU and an offset.
        self.trails = {}
        self.depth = [0, 0]
        self.saved = set()
        for self.cpu in 0, 1:
            self.clear_registers()
        self.cpu = self.turns = 0
        self.emit("mov $0, %eax", (self.whole("ax", 4), None))
        self.fill(DATA, DATA_SIZE // 4, 4)
        moves = [getattr(self, name) for name in dir(self) if name.startswith("do_")]
        for _ in range(length):
            self.random.choice(moves + [self.do_move] * 8)()

    # Places. Each is a list of keys of `trails`.

    def register(self, name, size, start=0):
        return [(name, self.cpu, start + n) for n in range(size)]

    def whole(self, name, size):
        """What a write of this size changes."""
        return self.register(name, 8 if size == 4 else size)

    def memory(self, offset, size):
        return [("memory", offset + n) for n in range(size)]

    def address(self, offset):
        return offset if self.bits == 16 else self.random.choice((ARENA, ALIAS)) + offset

    def any_size(self, least=1):
        return self.random.choice([size for size in SUFFIX if least <= size <= self.word])

    def any_register(self, size):
        """Its text, the bytes that are read, and those that are written."""
        if size == 1 and self.bits != 64:
            name, high = self.random.choice(LEGACY[:4]), self.random.randrange(2)
            return f"%{name[0]}{'lh'[high]}", *[self.register(name, 1, high)] * 2
        name = self.random.choice(self.general)
        return spelled(name, size), self.register(name, size), self.whole(name, size)

    def any_offset(self, size, alignment=1):
        return DATA + self.random.randrange(0, DATA_SIZE - size + 1, alignment)

    def any_memory(self, size, alignment=1):
        offset = self.any_offset(size, alignment)
        return str(self.address(offset)), *[self.memory(offset, size)] * 2

    def any_place(self, size):
        return self.random.choice((self.any_register, self.any_memory))(size)

    def any_vector(self, size):
        name = f"v{self.random.randrange(VECTORS)}"
        return f"%{'xy'[size > 16]}mm{name[1]}", self.register(name, size), self.register(name, 32)

    def write(self, text):
        self.lines[self.cpu].append(text)

    def emit(self, text, *moves):
        """Each move is targets and their sources. Bytes that have no source are made here."""
        self.labels += 1
        self.write(f"at_{self.labels}: {text}")
        self.carry(f"at_{self.labels}", *moves)

    def carry(self, label, *moves):
        new = {}
        for targets, sources in moves:
            for n, target in enumerate(targets):
                source = sources[n] if sources and n < len(sources) else None
                new[target] = (*(self.trails[source] if source else ()), label)
        self.trails |= new

    def load(self, name, value):
        self.emit(f"mov ${value}, {spelled(name, 4)}", (self.whole(name, 4), None))

    def clear_registers(self):
        for name in self.general:
            self.load(name, 0)
        for n in range(VECTORS):
            name = f"v{n}"
            self.emit(f"vpxor %xmm{n}, %xmm{n}, %xmm{n}", (self.register(name, 32), None))

    # The instructions.

    def do_move(self):
        size = self.any_size()
        one, other = self.random.sample([self.any_register(size), self.any_place(size)], 2)
        self.emit(f"mov {one[0]}, {other[0]}", (other[2], one[1]))

    def do_constant(self):
        size = self.any_size()
        text, _, written = self.any_place(size)
        self.emit(f"mov{SUFFIX[size]} ${self.random.choice(CONSTANTS)}, {text}", (written, None))

    def do_compute(self):
        size = self.any_size(2)
        one, other = self.any_register(size), self.any_place(size)
        name = self.random.choice(["add", "or", "and", "xor", "sub", "adc"])
        self.emit(f"{name} {one[0]}, {other[0]}", (other[2], None))

    def do_look(self):
        size = self.any_size(2)
        name = self.random.choice(["cmp", "test"])
        self.emit(f"{name} {self.any_register(size)[0]}, {self.any_place(size)[0]}")

    def do_implicit(self):
        text, written = self.random.choice(
            [
                ("mull %ecx", "ax dx"),
                ("cltd", "dx"),
                ("rdtsc", "ax dx"),
                ("cpuid", "ax bx cx dx"),
                ("pcmpistri $0, %xmm1, %xmm2", "cx"),
            ]
        )
        self.emit(text, *[(self.whole(name, 4), None) for name in written.split()])

    def do_extend(self):
        wide = self.any_size(2)
        narrow = self.random.choice([size for size in (1, 2, 4) if size < wide])
        source, target = self.any_place(narrow), self.any_register(wide)
        kind = "s" if narrow == 4 else self.random.choice("sz")
        name = f"mov{kind}{SUFFIX[narrow]}{SUFFIX[wide]}"
        self.emit(f"{name} {source[0]}, {target[0]}", (target[2], source[1]))

    def do_swap(self):
        size = self.any_size(4)
        one, other = self.any_register(size), self.any_memory(size)
        if self.random.randrange(2):
            self.emit(f"bswap {one[0]}", (one[2], one[1][::-1]))
        else:
            self.emit(f"movbe {one[0]}, {other[0]}", (other[2], one[1][::-1]))

    def do_exchange(self):
        size = self.any_size()
        one, other = self.any_register(size), self.any_place(size)
        if one[0] == other[0]:
            return
        if self.random.randrange(3):
            self.emit(f"xchg {one[0]}, {other[0]}", (one[2], other[1]), (other[2], one[1]))
        else:
            self.emit(f"xadd {one[0]}, {other[0]}", (one[2], other[1]), (other[2], None))

    def do_conditional_move(self):
        size, holds = self.any_size(2), self.random.randrange(2)
        source, target = self.any_place(size), self.any_register(size)
        self.emit("stc" if holds else "clc")
        move = (target[2], source[1]) if holds else (target[2][size:], None)
        self.emit(f"cmovc {source[0]}, {target[0]}", move)

    def do_compare_and_exchange(self):
        size, fails = self.any_size(2), self.random.randrange(2)
        text, place, _ = self.any_memory(size)
        expected, changed = spelled("ax", size), self.whole("ax", size)
        self.emit(f"mov {text}, {expected}", (changed, place))
        if fails:
            self.emit(f"not {expected}", (changed, None))
        move = (changed, place) if fails else (place, self.register("bx", size))
        self.emit(f"lock cmpxchg {spelled('bx', size)}, {text}", move)

    def push(self, size):
        self.depth[self.cpu] += size
        return self.memory(STACKS[self.cpu] - self.depth[self.cpu], size)

    def pop(self, size):
        self.depth[self.cpu] -= size
        return self.memory(STACKS[self.cpu] - self.depth[self.cpu] - size, size)

    def do_stack(self):
        size = self.random.choice((2, self.word))
        text, read, written = self.any_place(size)
        if self.depth[self.cpu] >= size and self.random.randrange(2):
            self.emit(f"pop{SUFFIX[size]} {text}", (written, self.pop(size)))
        else:
            self.emit(f"push{SUFFIX[size]} {text}", (self.push(size), read))

    def do_push_all(self):
        if self.bits != 64:
            size, order = self.any_size(2), [*LEGACY[:4], None, *LEGACY[4:]]
            pushes = [(self.push(size), name and self.register(name, size)) for name in order]
            self.emit(f"pusha{SUFFIX[size]}", *pushes)
            self.do_move()
            pops = [(name, self.pop(size)) for name in reversed(order)]
            moves = [(self.whole(name, size), slot) for name, slot in pops if name]
            self.emit(f"popa{SUFFIX[size]}", *moves)

    def do_frame(self):
        size = self.bits // 8
        self.emit("call 1f", (self.push(size), None))
        self.write("1:")
        saved = self.push(size), self.register("bp", size)
        self.emit("enter $16, $0", saved, (self.whole("bp", size), None))
        self.emit("leave", (self.whole("bp", size), self.pop(size)))

    def do_interrupt(self):
        self.emit("int $40")
        slot = [("handler", n) for n in range(self.word)]
        self.carry("saving", (slot, self.register("bx", self.word)))
        self.carry("restoring", (self.whole("bx", self.word), slot))

    def string(self, text, count, *moves):
        pointers = [name for name in ("si", "di", "cx") if name != "si" or "movs" in text]
        advanced = [(self.whole(name, self.bits // 8), None) for name in pointers]
        self.emit(text)
        for move in moves:
            self.carry(f"at_{self.labels}", move)
        self.carry(f"at_{self.labels}", *advanced * bool(count))

    def fill(self, offset, count, size):
        self.load("di", self.address(offset))
        self.load("cx", count)
        move = self.memory(offset, count * size), self.register("ax", size) * count
        self.string(f"rep stos{SUFFIX[size]}", count, move)

    def do_fill(self):
        size, count = self.any_size(), self.random.randrange(4)
        self.fill(self.any_offset(count * size), count, size)

    def do_copy(self):
        """The two may overlap, and then a byte is moved more than once."""
        size, backwards = self.any_size(), self.random.randrange(3) == 0
        count = self.random.randrange(40 // size)
        source, target = (self.any_offset((count + 1) * size) for _ in range(2))
        order = list(range(count))[:: -1 if backwards else 1]
        first = order[0] * size if order else 0
        self.load("si", self.address(source + first))
        self.load("di", self.address(target + first))
        self.load("cx", count)
        self.emit("std" if backwards else "cld")
        moves = [[self.memory(at + n * size, size) for at in (target, source)] for n in order]
        self.string(f"rep movs{SUFFIX[size]}", count, *moves)
        self.emit("cld")

    def do_vector_move(self):
        name, size = self.random.choice([("movdqu", 16), ("vmovups", 16), ("vmovdqu", 32)])
        other = self.random.choice((self.any_vector, self.any_memory))(size)
        source, target = self.random.sample([self.any_vector(size), other], 2)
        if source[0] != target[0]:
            written = target[2] if name[0] == "v" else target[1]
            self.emit(f"{name} {source[0]}, {target[0]}", (written, source[1]))

    def do_vector_part(self):
        (text, vector, _), memory = self.any_vector(16), self.any_memory(8)
        general, n = self.any_register(4), self.random.randrange(4)
        self.emit(
            *self.random.choice(
                [
                    (f"movd {general[0]}, {text}", (vector, general[1])),
                    (f"movd {text}, {general[0]}", (general[2], vector[:4])),
                    (f"movsd {memory[0]}, {text}", (vector, memory[1])),
                    (f"movq {text}, {memory[0]}", (memory[1], vector)),
                    (f"movhps {memory[0]}, {text}", (vector[8:], memory[1])),
                    (f"pinsrd ${n}, {general[0]}, {text}", (vector[4 * n : 4 * n + 4], general[1])),
                    (f"pextrd ${n}, {text}, {general[0]}", (general[2], vector[4 * n : 4 * n + 4])),
                    (f"addsd %xmm0, {text}", (vector[:8], None)),
                    (f"pmaxub %xmm1, {text}", (vector, None)),
                    (f"ucomisd %xmm2, {text}",),
                ]
            )
        )

    def do_x87(self):
        source, target = self.any_memory(10), self.any_memory(10)
        top = self.register("st", 10)
        self.emit(f"fldt {source[0]}", (top, source[1]))
        self.emit(f"fstpt {target[0]}", (target[1], top))

    def do_save_or_restore(self):
        """Either CPU may restore what the other has saved, as after a task has moved."""
        extended = self.random.randrange(2)
        area = SAVE_AREAS[extended]
        pairs = [
            (self.memory(area + start + 16 * n, 16), self.register(f"v{n}", 16, 16 * half))
            for half, start in enumerate((160, 576)[: 1 + extended])
            for n in range(VECTORS)
        ]
        if extended:
            self.load("ax", 7)
            self.load("dx", 0)
        name = "x" if extended else "fx"
        if area in self.saved and self.random.randrange(2):
            self.emit(f"{name}rstor {self.address(area)}", *[pair[::-1] for pair in pairs])
        else:
            self.emit(f"{name}save {self.address(area)}", *pairs)
            self.saved.add(area)

    def do_device(self):
        if self.random.randrange(2):
            self.emit("in $0x21, %al", (self.register("ax", 1), None))
            return
        # The firmware-configuration device writes its signature at once.
        offset = self.any_offset(4)
        for n, value in enumerate((0x0A, 4, 0, ARENA + offset)):
            swapped = int.from_bytes(value.to_bytes(4, "big"), "little")
            self.emit(f"movl ${swapped}, {self.address(DMA_REQUEST + 4 * n)}")
        self.load("dx", 0x518)
        self.load("ax", int.from_bytes((ARENA + DMA_REQUEST).to_bytes(4, "big"), "little"))
        self.emit("out %eax, %dx", (self.memory(offset, 4), None))

    def do_hand_over(self):
        self.turns += 1
        self.write(f"movw ${self.turns}, {self.address(TURN)}")
        self.cpu ^= 1
        self.write(f"1: pause; cmpw ${self.turns}, {self.address(TURN)}; jne 1b")

    # Running it.

    def source(self):
        """The first CPU ends the run at the label `finished`, while the second one spins."""
        while self.cpu or not self.turns:
            self.do_hand_over()
        saved, is_small = spelled("bx", self.word), self.bits == 16
        text = [".text", ".globl program, on_interrupt, run_on_first, run_on_second"]
        text += [f"on_interrupt: saving: push {saved}", "mov $1, %ebx", f"restoring: pop {saved}"]
        text += ["iretq" if self.bits == 64 else "iret", "program:"]
        for cpu, name in enumerate(("first", "second")):
            text += [f".code{8 * self.word}", f"run_on_{name}:"]
            if is_small:
                text += ["mov $40, %ax", *(f"mov %ax, %{one}s" for one in "des")]
                text += ["ljmp $32, $2f - program", ".code16", "2:"]
            text += [f"mov ${STACKS[cpu] + ARENA * (not is_small)}, %esp", *self.lines[cpu]]
            text += ["3: pause; jmp 3b" if cpu else "finished: mov $0, %al; out %al, $0xf4; hlt"]
        return "\n".join([*text, '.section .note.GNU-stack, "", @progbits', ""])

    def recorded(self, folder):
        source, kernel, path = (folder / f"program.{end}" for end in ("S", "elf", "db"))
        source.write_text(self.source())
        mode = ["-m64", "-DPAGING=4"] if self.bits == 64 else ["-m32", "-DPAGING=2"]
        build_kernel([SOURCES / "flows.c", SOURCES / "boot.S", source], kernel, *mode)
        options = "--timeout", 120, "--", *small_machine(kernel), "-smp", "2"
        done = backwalk("record", "-o", path, *options)
        assert done.returncode == 1, done.stdout + done.stderr
        return Run(path, kernel, done.stdout)
