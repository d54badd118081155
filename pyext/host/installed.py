"""Where the files that setup.py builds or copies into the package lie, and KVM's devices."""

from pathlib import Path

PACKAGE = Path(__file__).parents[1]

ENGINE = PACKAGE / "libexec" / "backwalk-engine"
ENCRYPTION_LIBRARY = PACKAGE / "libexec" / "backwalk-encryption.so"
FIRMWARE = PACKAGE / "firmware"
SELF_TEST = FIRMWARE / "self-test.bin"
SCHEMA = PACKAGE / "schema"
EXAMPLES = PACKAGE / "examples"
MODULE_SOURCE = PACKAGE / "recorder-kmod"

KVM_DEVICE = Path("/dev/kvm")
MODULE_DEVICE = Path("/dev/backwalk")
