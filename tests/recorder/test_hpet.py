"""The HPET, whose periodic timers do not wake the recorder while their interrupts are off."""

from rig.command import output_of
from rig.kernels import recorded


def test_a_timer_runs_on_with_its_interrupt_off(tmp_path):
    run = recorded("hpet", 2, tmp_path)
    period, counter, comparator = (run.reports[n] for n in ("period", "counter", "comparator"))
    assert run.reports["silent_ticks"] == 0
    assert comparator % period == 0
    assert 20 * period <= comparator <= counter + period
    assert run.reports["ticks"] >= 3
    assert output_of("verify", run.path).startswith("ok")
