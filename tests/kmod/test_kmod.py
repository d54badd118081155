"""The module in a real KVM: the cases of tests/kmod, what it leaves behind, what it refuses."""

import io
import re
import shlex
from types import SimpleNamespace

import pytest
from elftools.elf.elffile import ELFFile

from rig.command import ROOT
from rig.kernels import MACHINE, compiled
from rig.kmod import build_programs, copy_of_source, kbuild, lab_kernel
from rig.lab import LOAD_MODULE, ON_HARDWARE, in_emulated_lab, lab_output, output_on_success

CASES = [
    name
    for source in sorted((ROOT / "tests/kmod").glob("*.c"))
    for name in re.findall(r"^CASE\((\w+)\)", source.read_text(), re.MULTILINE)
]
HOSTS = [
    "amd-6.1",
    pytest.param("intel-6.1", marks=pytest.mark.long),
    pytest.param("amd-6.12", marks=pytest.mark.long),
    pytest.param("intel-6.12", marks=pytest.mark.long),
]
ROUNDS = 20
TAINTED_BY_A_WARNING = 1 << 9
# This guest says "ready", and then polls for ever.
RECORD = f"backwalk record -o run.db --accel kvm -- -kernel endings2.elf {shlex.join(MACHINE)}"
ONE_CASE = "./cases each_bit_is_logged_once_with_the_registers"

RUN_CASES = """
traces() {
    cat /sys/kernel/tracing/enabled_functions /sys/module/kvm*/refcnt /sys/module/backwalk/refcnt
    grep -c backwalk /proc/vmallocinfo || true
    cat /proc/sys/kernel/tainted
}
echo backwalk-test-begins >/dev/kmsg
uname -r >release
ls /sys/module >modules
traces >before
./cases >results || true
"""
KILL_AND_RELOAD = f"""
{RECORD} >console &
until grep -q ready console; do kill -0 $!; sleep 0.1; done
traces >during
./vmm >beside
kill -9 $! $(cat /proc/$!/task/*/children)
wait $! || echo $? >killed
until [ "$(cat /sys/module/backwalk/refcnt)" = 0 ]; do sleep 0.1; done

for round in $(seq {ROUNDS}); do
    rmmod backwalk
    [ ! -e /dev/backwalk ]
    {LOAD_MODULE}
    {ONE_CASE} >>rounds
done
./vmm >afterwards
"""
LOOK_BACK = """
traces >after
dmesg -r >log
"""
WARNINGS_OF_THE_CASES = [
    "backwalk: the recorder wants interface version 4, and this is 3",
    "backwalk: the recording of process N ends: the VM has an in-kernel interrupt controller",
    "backwalk: the recording of process N ends: "
    "the guest's CPUID offers PCID, INVPCID or protection keys",
    "backwalk: the recording of process N ends: the ring overflowed",
]
# How many scribbles the module notices depends on what the CPU had cached, and it limits its rate.
SCRIBBLE_NOTICED = (
    "copies of its page tables were overwritten|a page could not be saved"
    "|bw_break: \\d+ callbacks suppressed"
)


def texts_in(folder):
    return SimpleNamespace(
        **{
            path.stem: path.read_text(errors="replace")
            for path in folder.iterdir()
            if path.is_file()
        }
    )


def prepared(tmp_path_factory):
    folder = tmp_path_factory.mktemp("kmod")
    build_programs(folder)
    compiled("endings", 2, folder)
    return folder


def run_on(host, script, folder):
    """The files that the script wrote."""
    cpu, series = host.split("-")
    lab_output(script, folder, "--kernel", series, cpu=cpu, timeout=800)
    texts = texts_in(folder)
    if not ON_HARDWARE:
        assert texts.release.startswith(f"{series}.")
        assert f"kvm_{cpu}" in texts.modules.split()
    return texts


def warnings_in(log):
    lines = re.findall(r"^<[0-4]>\[.*?\] (.*)", log.rpartition("backwalk-test-begins")[2], re.M)
    lines = [line for line in lines if not re.search(SCRIBBLE_NOTICED, line)]
    return [re.sub(r"process \d+", "process N", line) for line in lines]


@pytest.fixture(scope="module", params=HOSTS[:1] if ON_HARDWARE else HOSTS)
def used(request, tmp_path_factory):
    script = RUN_CASES + KILL_AND_RELOAD + LOOK_BACK
    return run_on(request.param, script, prepared(tmp_path_factory))


@pytest.mark.parametrize("case", CASES)
def test_case(used, case):
    assert [line for line in used.results.splitlines() if case in line] == [f"ok {case}"]


def test_an_unrecorded_vm_runs_beside_the_recorder_and_after_it(used):
    assert used.beside == used.afterwards == "the guest counted to 1000\n"


def test_a_killed_recorder_and_reloads_leave_no_hook_reference_or_ring(used):
    assert used.killed == "137\n"
    assert "kvm_arch_vcpu_ioctl_run" in used.during
    assert used.after == used.before


def test_the_module_works_after_each_reload(used):
    assert used.rounds.count("ok ") == ROUNDS


def test_the_hosts_log_has_only_the_causes_of_refusals(used):
    assert warnings_in(used.log) == WARNINGS_OF_THE_CASES


@pytest.mark.long
def test_the_cases_pass_on_intel_and_leave_no_trace(tmp_path_factory):
    """The part of the long tests on Intel for which CI has time."""
    used = run_on("intel-6.1", RUN_CASES + LOOK_BACK, prepared(tmp_path_factory))
    assert used.results.splitlines() == [f"ok {case}" for case in CASES]
    assert used.after == used.before
    assert warnings_in(used.log) == WARNINGS_OF_THE_CASES


# Each attempt leaves a file with its output, its status and what the kernel said meanwhile.
REFUSE = f"""
attempt() {{
    name=$1
    shift
    dmesg -c >/dev/null
    "$@" >"$name" 2>&1 && status=0 || status=$?
    echo "status $status" >>"$name"
    dmesg >>"$name"
}}
rmmod kvm_amd; modprobe kvm_amd npt=0
attempt not_nested {RECORD}
rmmod kvm_amd; modprobe kvm_amd npt=1
attempt nested {ONE_CASE}

sysctl -w kernel.ftrace_enabled=0
attempt no_ftrace {ONE_CASE}
sysctl -w kernel.ftrace_enabled=1
attempt ftrace {ONE_CASE}

rmmod backwalk; insmod for-another-vcpu.ko
attempt vcpu {RECORD}

rmmod backwalk kvm_amd kvm; insmod another-kvm.ko
attempt symbols insmod /lab/backwalk.ko
[ ! -e /dev/backwalk ]
cat /proc/sys/kernel/tainted >tainted
"""


def another_kvm(linux):
    """The stock kvm.ko, but for one function's name and the size of one structure."""
    module = bytearray(linux.modules(["kvm"])["kvm"].content)
    table = ELFFile(io.BytesIO(module)).get_section_by_name(".symtab")
    index = [symbol.name for symbol in table.iter_symbols()].index("kvm_x86_ops")
    size_field = table["sh_offset"] + index * table["sh_entsize"] + 16
    module[size_field : size_field + 8] = (12345).to_bytes(8, "little")
    return module.replace(b"paging32_gva_to_gpa\0", b"paging32_gva_to_hpa\0")


def module_for_another_vcpu(linux, folder):
    """backwalk.ko, expecting one more field in KVM's private vCPU, and not asking BTF about it."""
    source = copy_of_source(folder)
    for name, old, new in (
        ("kvm_private.h", "struct kvm_vcpu vcpu;", "struct kvm_vcpu vcpu; u64 x;"),
        ("symbols.c", "boot_cpu_has(X86_FEATURE_SVM)", "false"),
    ):
        (source / name).write_text((source / name).read_text().replace(old, new))
    output_on_success(kbuild(source, linux))
    return (source / "backwalk.ko").read_bytes()


@pytest.fixture(scope="module")
def refused(tmp_path_factory):
    folder, linux = prepared(tmp_path_factory), lab_kernel("6.1")
    module = module_for_another_vcpu(linux, tmp_path_factory.mktemp("module"))
    (folder / "for-another-vcpu.ko").write_bytes(module)
    (folder / "another-kvm.ko").write_bytes(another_kvm(linux))
    output_on_success(in_emulated_lab(REFUSE, folder))
    texts = texts_in(folder)
    assert not int(texts.tainted) & TAINTED_BY_A_WARNING
    return texts


def test_a_host_without_nested_paging_is_refused_until_it_is_turned_on(refused):
    assert re.search(r"nested paging is off.*\nstatus 2\n.*kvm-amd npt=1", refused.not_nested)
    assert "status 0" in refused.nested


def test_a_host_without_ftrace_is_refused_until_it_is_turned_on(refused):
    assert re.search(r"Exec format error.*status 1.*ftrace is off", refused.no_ftrace, re.DOTALL)
    assert "status 0" in refused.ftrace


def test_a_kvm_with_other_symbols_is_refused_with_each_cause(refused):
    assert "status 0" not in refused.symbols
    assert "cannot confirm KVM's layout: kvm_x86_ops has 12345 bytes" in refused.symbols
    assert "0 symbols are named paging32_gva_to_gpa" in refused.symbols


def test_a_vcpu_of_another_layout_ends_the_recording_at_once(refused):
    assert "ready" not in refused.vcpu
    assert "status 2" in refused.vcpu
    assert "cannot confirm the layout of KVM's vCPU" in refused.vcpu
