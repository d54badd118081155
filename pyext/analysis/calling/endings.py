"""Why a call did not return, in words."""

from ...engine.messages import CallOutcome
from ...engine.protocol import CallEnd
from ...errors import CallError
from ...events import exception_name

_PAGE_FAULT = 14
_WRITE, _FETCH = 1 << 1, 1 << 4
_NO_DEVICES = "and a replay has no devices"


def is_page_fault(outcome: CallOutcome) -> bool:
    return outcome.end is CallEnd.FAULT and outcome.value % 2**32 == _PAGE_FAULT


def _fault(outcome: CallOutcome) -> str:
    code, vector = divmod(outcome.value, 2**32)
    if vector != _PAGE_FAULT:
        return f"it faulted with {exception_name(vector)}"
    access = "fetch from" if code & _FETCH else "write to" if code & _WRITE else "read of"
    return f"it faulted with #PF on a {access} {outcome.address:#x}"


def _cause(outcome: CallOutcome, steps: int) -> str:
    if outcome.end is CallEnd.FAULT:
        return _fault(outcome)
    return {
        CallEnd.RUNNING: f"it had not returned after {steps:,} steps",
        CallEnd.PORT: f"it touched a device at port {outcome.address:#x}, {_NO_DEVICES}",
        CallEnd.MMIO: f"it touched a device at address {outcome.address:#x}, {_NO_DEVICES}",
        CallEnd.APIC: f"it touched the APIC, which is a device, {_NO_DEVICES}",
        CallEnd.CPUID: "it ran CPUID, and a replay knows only the answers that were recorded",
        CallEnd.HALTED: "it halted to wait for an interrupt, and a call gets none",
        CallEnd.ELSEWHERE: "it went to sleep or took a signal, and other code was about to run",
        CallEnd.SYSTEM_CALL: "it made a system call, which needs a thread that is in user mode",
    }[outcome.end]


def failure(outcome: CallOutcome, place: str, steps: int) -> CallError:
    message = f"the call was abandoned at {place}: {_cause(outcome, steps)}"
    is_fault, is_endless = outcome.end is CallEnd.FAULT, outcome.end is CallEnd.RUNNING
    waits = outcome.end in (CallEnd.HALTED, CallEnd.ELSEWHERE, CallEnd.SYSTEM_CALL)
    cause = "fault" if is_fault else "limit" if is_endless else "wait" if waits else "device"
    return CallError(message, cause)
