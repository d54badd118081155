"""Other distributions, simulated: their os-release, and their firmware where they put it."""

import platform

import pytest

from backwalk.lab import doctor
from builder import BuildError, requirements

SEABIOS = ["bios.bin", "bios-256k.bin", "bios-microvm.bin"]
CARDS = "isavga stdvga cirrus bochs-display ramfb virtio qxl vmware ati".split()
VGA = [f"vgabios-{card}.bin" for card in CARDS]
IPXE = [f"efi-{card}.rom" for card in ("e1000", "e1000e", "virtio", "rtl8139", "ne2k_pci")]
QEMU = "qboot.rom linuxboot.bin linuxboot_dma.bin multiboot.bin multiboot_dma.bin pvh.bin".split()
LAYOUTS = {
    "fedora": {"seabios": SEABIOS, "seavgabios": VGA, "ipxe/qemu": IPXE, "qemu": QEMU},
    "arch": {"qemu": SEABIOS + VGA + IPXE + QEMU},
}


@pytest.fixture
def become(tmp_path, monkeypatch):
    def simulate(name, like=""):
        release = {"ID": name, "ID_LIKE": like}
        monkeypatch.setattr(platform, "freedesktop_os_release", lambda: release)
        folders = [f"{tmp_path}{folder}" for folder in requirements.FIRMWARE_FOLDERS]
        monkeypatch.setattr(requirements, "FIRMWARE_FOLDERS", folders)

    return simulate


def advice():
    with pytest.raises(BuildError) as refusal:
        requirements.check_requirements()
    return str(refusal.value).splitlines()[-1].strip()


@pytest.mark.parametrize("name", LAYOUTS)
def test_the_firmware_is_found(become, tmp_path, name):
    become(name)
    for folder, files in LAYOUTS[name].items():
        (place := tmp_path / "usr/share" / folder).mkdir(parents=True)
        for file in files:
            (place / file).touch()
    requirements.check_requirements()
    assert requirements.find_firmware("vgabios.bin").name == "vgabios-isavga.bin"


@pytest.mark.parametrize(
    ("name", "like", "command"),
    [
        (
            "fedora",
            "",
            "dnf install ipxe-roms-qemu qemu-system-x86-core seabios-bin seavgabios-bin",
        ),
        ("manjaro", "arch", "pacman -S --needed qemu-system-x86-firmware seabios"),
        ("linuxmint", "ubuntu debian", "apt-get install ipxe-qemu qemu-system-data seabios"),
    ],
)
def test_missing_firmware_is_named_in_the_distributions_words(become, name, like, command):
    become(name, like)
    assert advice() == f"sudo {command}"


def test_an_unknown_distribution_is_not_told_to_run_apt(become):
    become("nixos")
    assert advice().endswith("for what Debian calls ipxe-qemu qemu-system-data seabios")


@pytest.mark.parametrize("name", LAYOUTS)
def test_no_message_has_debians_names_for_the_libraries(become, tmp_path, monkeypatch, name):
    become(name)
    monkeypatch.setenv("PATH", str(tmp_path))
    words = advice().split()
    assert {"fedora": "libfdt-devel", "arch": "dtc"}[name] in words
    assert not [word for word in words if word.endswith(("-dev", "-essential", "-utils"))]


def test_doctor_on_fedora_says_dnf(become, tmp_path, monkeypatch):
    become("fedora")
    monkeypatch.setenv("PATH", str(tmp_path))
    abilities = doctor.examine(with_self_test=False)
    mends = [finding.mend or "" for ability in abilities for finding in ability.findings]
    assert "sudo dnf install gdb" in mends
    assert "apt-get" not in " ".join(mends)
