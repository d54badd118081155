"""Records machines with several CPUs under KVM, in the lab."""

from itertools import pairwise

import backwalk

from .kernels import MACHINE, Run, compiled, small_machine
from .kvm import record_command, record_line

ROUNDS = 300
WAKE, TICK = 40, 41
OWN_PAGES = 0x40000000
# By the name of the recording: the count of CPUs, the guest's paging, and the machine.
COUNTING = {
    "two": (2, 2, "-smp 2"),
    "three": (3, 4, "-smp sockets=3 -cpu host"),
    "eight": (8, 4, "-smp sockets=2,cores=2,threads=2 -M q35"),
}


def counting_lines(folder, *names):
    """They record guests/smp.c."""
    for name in names:
        _count, paging, options = COUNTING[name]
        machine = [*small_machine(compiled("smp", paging, folder)), "-nodefaults"]
        yield record_line(name, [*machine, *options.split()], "--no-follow")


def check_counting(folder, name):
    count, paging, _options = COUNTING[name]
    cpus = list(range(count))
    run = Run(
        folder / f"{name}.db", folder / f"smp{paging}.elf", (folder / f"{name}.txt").read_text()
    )
    assert run.reports == {"polite": ROUNDS * count, "rude": ROUNDS * count, "restarts": 1}
    with backwalk.open(run.path) as recording, recording.replay() as machine:
        assert (recording.info()["accel"], recording.cpus, recording.verify()) == ("kvm", count, [])
        assert all(came.value == left.cpu for came, left in pairwise(recording.events("switch")))
        assert [event.cpu for event in recording.events("nmi")] == cpus[1:]
        assert [event.cpu for event in recording.events("interrupt", vector=WAKE)] == cpus[1:]
        assert {event.cpu for event in recording.events("interrupt", vector=TICK)} == set(cpus)
        assert [recording.when_set(OWN_PAGES + 4096 * cpu, "D").cpu for cpu in cpus] == cpus
        run.run_to(recording, machine, "restarted")
        assert machine.cpu == cpus[-1]


def rivals_line(folder):
    """It records guests/rivals.c on three CPUs."""
    machine = [*small_machine(compiled("rivals", 4, folder)), "-nodefaults", "-smp", 3]
    line = record_line("rivals", machine, "--no-follow")
    return f"(export BACKWALK_CHECKPOINT_PAGES=4096; {line})"


def check_rivals(folder):
    run = Run(folder / "rivals.db", folder / "rivals4.elf", (folder / "rivals.txt").read_text())
    assert [run.reports[name] for name in ("lost", "backwards", "foreign", "flushed")] == [0] * 4
    assert run.reports["stale"] > 0
    with backwalk.open(run.path) as recording, recording.replay() as machine:
        assert recording.verify() == []
        assert len(recording.stale_uses(in_flight=True)) == run.reports["stale"]
        switches = [event.time for event in recording.events("switch")]
        assert len(switches) > 100
        writing = run.run_to(recording, machine, "write_many_pages")
        assert any(writing < time < switches[-1] for time in recording.checkpoints)


def plugging_lines(folder):
    """They record guests/plugs.c as plugs.db, and plug a CPU in each time that it asks for one."""
    machine = ["-kernel", compiled("plugs", 4, folder), "-cpu", "max", "-smp", "2,maxcpus=4"]
    machine += [*MACHINE, "-nodefaults", "-monitor", "pipe:MONITOR"]
    record = record_command("plugs", machine, "--no-follow", "--pass", "all are idle")
    return [
        "pipes=$(mktemp -d); mkfifo $pipes/monitor.in $pipes/monitor.out; : >plugs.txt",
        record.replace("MONITOR", "$pipes/monitor") + " &",
        "for asked in 1 2 3; do",
        "    until [ $(grep -c 'plug it in' plugs.txt) = $asked ]; do kill -0 $!; sleep 0.3; done",
        "    echo device_add max-x86_64-cpu,socket-id=0,core-id=3,thread-id=0 >$pipes/monitor.in",
        "done",
        "wait $!; rm -r $pipes",
    ]
