"""The stub's side of the protocol, byte by byte."""

import pytest

from backwalk.gdbstub.server import exposure
from rig.command import BACKWALK, read_until, running
from rig.debugger import plain_gdb, serving, time_in
from rig.packets import Client


@pytest.fixture
def address(calls):
    with serving(calls) as listening:
        yield listening


@pytest.fixture
def client(address):
    connected = Client(address)
    with connected.socket:
        yield connected


def test_what_is_advertised(client):
    assert {"ReverseStep+", "ReverseContinue+"} <= set(client.ask("qSupported").split(";"))
    assert {"c", "C", "s"} <= set(client.ask("vCont?").split(";"))
    assert client.ask("qC") != "QC0"
    assert client.ask("qNoSuchThing") == ""


@pytest.mark.parametrize("offered", ["", "swbreak+"])
def test_swbreak_is_sent_only_if_it_was_negotiated(client, calls, offered):
    client.ask(f"qSupported:{offered}")
    assert client.ask(f"Z0,{calls.symbols['square']:x},1") == "OK"
    stop = client.ask("c")
    assert ("swbreak:;" in stop) == bool(offered)
    assert stop.endswith(";")


def test_g_keeps_its_length_from_end_to_end(client):
    in_real_mode = client.ask("g")
    assert "replaylog:end;" in client.ask("c")
    assert len(client.ask("g")) == len(in_real_mode)
    assert client.ask("p10") == client.ask("g")[16 * 16 : 17 * 16]
    assert "replaylog:begin;" in client.ask("bc")
    assert client.ask("g") == in_real_mode


def test_a_bad_checksum_is_asked_for_again(client):
    client.socket.sendall(b"$g#00")
    assert client.socket.recv(1) == b"-"
    assert client.ask("?").startswith("T05")


@pytest.mark.parametrize(
    "garbage", [b"", b"GET / HTTP/1.0\r\n\r\n", b"$c#63", b"$" + bytes(99999)], ids=len
)
def test_the_next_debugger_is_served_after_garbage(calls, address, garbage):
    with Client(address).socket as rude:
        rude.sendall(garbage)
    assert time_in(plain_gdb(calls, "monitor seek 9", target=address)[0]) == 9


def test_a_packet_and_a_read_are_refused_past_their_limits(client):
    assert len(client.ask("m0,8000")) == 2 * 0x8000
    assert client.ask("m0,8001") == "E.a read has at most 32768 bytes"
    assert client.ask("x" * 0x10000) == ""
    assert client.ask("x" * 0x10001) == "E.a packet has at most 65536 bytes"


def test_monitor_commands_reach_no_file_and_no_shell(client, tmp_path):
    secret, made = tmp_path / "secret", tmp_path / "made"
    secret.write_text("the content")
    lines = [
        f"{word} touch {made}" for word in ("shell", "!", "|", "python", "front-end run shell")
    ]
    lines += [f"seek $(touch {made})", f"console `touch {made}`", f"console > {made}"]
    lines += [f"{word} {secret}" for word in ("source", "help", "console", "front-end symbol")]
    for line in lines:
        output = client.monitor(line)
        assert "error" in output
        assert "the content" not in output
    assert list(tmp_path.iterdir()) == [secret]


def test_a_bare_port_is_on_loopback_and_any_other_address_gets_a_warning(calls):
    with running(BACKWALK, "serve", calls.path, "--listen", 0) as stub:
        assert read_until(stub.stderr, "\n").startswith("backwalk: listening on 127.0.0.1:")
    assert not exposure("::1")
    for host in ("0.0.0.0", "::", "192.0.2.1"):
        assert "all of the guest's memory" in exposure(host)
