"""Where -s and -gdb ask for a debugger to be served."""

import re
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from ..errors import ArgumentError
from ..gdbstub import server
from ..recorder.options import Option

_LOOPBACK = "127.0.0.1"
_USUAL_PORT = "1234"
_FORMS = "write -gdb tcp::PORT, -gdb tcp:HOST:PORT or -gdb unix:PATH"


@dataclass(frozen=True)
class Port:
    host: str
    number: int


Address = Port | Path


def _port(option: Option, host: str, number: str) -> Port:
    if not re.fullmatch("[0-9]{1,5}", number) or int(number) > 65535:
        raise option.refuse(_FORMS)
    # Without a host, QEMU would let the whole network read the guest's memory.
    return Port(host.strip("[]") or _LOOPBACK, int(number))


def _of_chardev(option: Option, chardev: dict[str, str]) -> Address:
    if chardev.get("backend") != "socket":
        raise option.refuse(_FORMS)
    if "path" in chardev:
        return Path(chardev["path"])
    return _port(option, chardev.get("host", ""), chardev.get("port", ""))


def split_off(options: list[Option]) -> tuple[Address | None, list[Option]]:
    """The address, if there is one, and the options that are left for QEMU."""
    asked = [option for option in options if option.name in ("s", "gdb")]
    rest = [option for option in options if option not in asked]
    if not asked or asked[-1].value == "none":
        return None, rest
    option = asked[-1]
    kind, _, place = (option.items() or [f"tcp::{_USUAL_PORT}"])[0].partition(":")
    if kind == "tcp":
        host, _, number = place.rpartition(":")
        return _port(option, host, number), rest
    if kind == "unix" and place:
        return Path(place.replace(",,", ",")), rest
    for other in rest if kind == "chardev" else ():
        if other.name == "chardev" and (chardev := other.settings("backend")).get("id") == place:
            return _of_chardev(option, chardev), [one for one in rest if one is not other]
    raise option.refuse(_FORMS)


@contextmanager
def listening(address: Address) -> Iterator[socket.socket]:
    if isinstance(address, Port):
        with server.listen(address.host, address.number) as listener:
            yield listener
        return
    with socket.socket(socket.AF_UNIX) as listener:
        try:
            if address.is_socket():  # QEMU replaces an old one too
                address.unlink()
            listener.bind(str(address))
            address.chmod(0o600)
        except OSError as error:
            raise ArgumentError(f"cannot listen on {address}: {error.strerror or error}") from error
        try:
            listener.listen()
            yield listener
        finally:
            address.unlink(missing_ok=True)


def notices(listener: socket.socket) -> Iterator[str]:
    endpoint = listener.getsockname()
    if listener.family != socket.AF_UNIX:
        host, port = endpoint[:2]
        endpoint = f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
        if warning := server.exposure(host):
            yield warning
    yield f"a debugger can connect with `target remote {endpoint}`, and run backwards too"
