"""Serves debuggers as QEMU's -s does: the guest runs only while they let it."""

import socket
from collections.abc import Callable
from contextlib import ExitStack, nullcontext
from dataclasses import dataclass
from pathlib import Path

from backwalk.debugger.commands import Session
from backwalk.debugger.live_threads import LiveThreads
from backwalk.recorder.run_control import RunControl
from backwalk.recording import Recording

from .connection import Parting
from .description import architecture_of
from .long_commands import keeping_alive
from .server import Stub, visitors


@dataclass
class LiveStub:
    path: Path
    guest: RunControl
    notify: Callable[[str], None]

    def serve(self, listener: socket.socket) -> None:
        """Until the listener is shut down. The file is opened when the first debugger comes."""
        stub, seen_until = None, None
        with ExitStack() as stack:
            for wire, first_packet in visitors(listener, self.notify):
                # Only a real debugger is sure to pass over bytes that are no packet.
                is_debugger = first_packet.startswith("qSupported")
                with keeping_alive(wire) if is_debugger else nullcontext():
                    pause = self.guest.pause()
                    stub = stub or self._stub(stack.enter_context(Recording(self.path)))
                    session = stub.session
                    LiveThreads(session.recording, session.machine, self.guest).await_commit(pause)
                    if session.recording.end != seen_until:
                        session.travel(session.recording.end)
                parting = stub.serve_one(wire, first_packet)
                seen_until = session.recording.end
                if parting is Parting.DETACH:
                    self.guest.release()
                elif parting is Parting.KILL:
                    self.guest.quit()

    def _stub(self, recording: Recording) -> Stub:
        session = Session(recording, recording.replay(), guest=self.guest)
        return Stub(session, architecture_of(session), self.notify)
