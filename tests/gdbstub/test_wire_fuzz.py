"""Seeded nonsense on the stub's socket. It gets an answer, and leaves the replay as it was."""

import random
import socket
from contextlib import closing, suppress

import pytest

from backwalk.debugger.commands import COMMANDS
from rig.debugger import serving
from rig.kernels import Run
from rig.packets import Client

# N stands for a number, K for a digit, B for bytecode and R for a monitor command.
PACKETS = (
    "? g pN mN,N MN,N:N GN PN=N XN,0: ZK,N,N zK,N,N Z0,N,1;XN,B Z0,N,1;XN,BXN,B;cmds:N s bs SN "
    "vCont;s:N vCont? vCont;rN,N HgN TN qC qSupported:swbreak+;hwbreak+ qHostInfo qSymbol:: "
    "qXfer:features:read:target.xml:N,N qAttached qqemu.sstep Qqemu.sstep=K Qqemu.PhyMemMode:K "
    "QSetProcessEvent:aimK QSetProcessEvent:aim QStartNoAckMode R R R R"
).split()
# These take long, or end the connection.
RARE_PACKETS = ["c", "bc", "vCont;c", "D", "k"]
REQUESTS = "describe choices symbol run now previous previous-over-call caller".split()
WORDS = (
    "start end undo - on dirty 50% 101% 1e9 -1 0x ' \" \\ % { \0 \x1b[2J \u0663 \xb2 \xe9".split()
)
EDGES = [0, 1, 2**12, 2**16, 2**20, 2**31, 2**32, 2**47, 2**52, 2**63, 2**64, 0x40000000]
OPCODES = [*range(0x02, 0x1B), *range(0x20, 0x2C), 0x32, 0x33]
ROUNDS = [(0, 1500), *(pytest.param(seed, 10_000, marks=pytest.mark.long) for seed in range(1, 9))]


class Fuzzer(random.Random):
    def __init__(self, seed, addresses):
        super().__init__(seed)
        self._numbers = [*EDGES, *addresses]

    def number(self):
        near = max(self.choice(self._numbers) + self.choice([-8, -1, 0, 0, 0, 1]), 0)
        return self.choice([near, near, self.getrandbits(self.choice([3, 8, 22, 64, 80]))])

    def word(self):
        number = self.number()
        return self.choice([str(number), hex(number), self.choice(WORDS), "9" * 5000])

    def monitor(self):
        name = self.choice([command.name for command in COMMANDS])
        name = self.choice([name, f"front-end run {name}", f"front-end {self.choice(REQUESTS)}"])
        line = " ".join([name, *(self.word() for _ in range(self.choice([0, 1, 1, 1, 2, 2, 3])))])
        return f"qRcmd,{line.encode().hex()}"

    def bytecode(self):
        pushes = (byte for _ in range(self.randrange(4)) for byte in (0x22, self.randrange(256)))
        return bytes([*pushes, *self.choices(OPCODES, k=self.randrange(9)), 0x27]).hex()

    def packet(self):
        fill = {
            "N": lambda: f"{self.number():x}",
            "K": lambda: str(self.randrange(6)),
            "B": self.bytecode,
            "R": self.monitor,
        }
        form = self.choice(PACKETS if self.random() < 0.98 else RARE_PACKETS)
        if form != "QStartNoAckMode":
            form = "".join(fill[letter]() if letter in fill else letter for letter in form)
        while self.random() < 0.2:
            at = self.randint(0, len(form))
            noise = self.choice(["", chr(self.randrange(256)), form[:at], "9" * 5000])
            form = form[:at] + noise + form[at + self.randrange(3) :]
        return form.replace("$", "").replace("#", "")[:0x10000]

    def stream(self):
        """Packets that are cut short or have wrong checksums, among other bytes."""
        pieces = []
        for _ in range(self.randrange(20)):
            data = self.packet().encode("latin-1")
            whole = b"$%b#%02x" % (data, sum(data) % 256)
            cut = whole[: self.randrange(len(whole))]
            other = bytes(self.choices(b"$#+-}*\x03\xff0", k=self.randrange(9)))
            pieces.append(self.choice([whole, cut, cut + b"#zz", other, self.randbytes(50)]))
        return b"".join(pieces)


def state_of(address):
    client = Client(address)
    with client.socket:
        client.monitor("seek 99%")
        assert client.ask("c").startswith("T05replaylog:end")
        return client.ask("g"), client.ask("m100000,8000")


@pytest.mark.parametrize(("seed", "count"), ROUNDS)
def test_every_packet_is_answered(calls, copy, seed, count):
    fuzzer = Fuzzer(seed, calls.symbols.values())
    with serving(Run(copy, calls.kernel, ""), "--symbols", calls.kernel) as address:
        before = state_of(address)
        for _ in range(count // 50):
            client = Client(address)
            with client.socket:
                for packet in (fuzzer.packet() for _ in range(50)):
                    if packet == "k" or packet.startswith(("D", "vKill")):
                        client.send(packet)
                        break
                    client.ask(packet)
                    assert b"\x1b" not in client.printed, packet
                    assert b"the replay engine" not in client.printed, packet
        assert state_of(address) == before


@pytest.mark.parametrize(("seed", "count"), ROUNDS)
def test_broken_framing_harms_nothing(calls, copy, seed, count):
    fuzzer = Fuzzer(seed, calls.symbols.values())
    with serving(Run(copy, calls.kernel, "")) as address:
        before = state_of(address)
        for _ in range(count // 20):
            with closing(Client(address).socket) as rude, suppress(ConnectionError):
                rude.sendall(fuzzer.stream())
                rude.shutdown(socket.SHUT_WR)
                while rude.recv(1 << 16):
                    pass
        assert state_of(address) == before
