"""`backwalk install-module`."""

import click

from ..host.installed import MODULE_SOURCE
from ..lab.install import install
from .output import say


@click.command()
def install_module() -> None:
    """Install the kernel module for recording under KVM, and load it.

    It uses DKMS, adds a udev rule for the group kvm, and calls sudo unless you are root.
    Run it again after you upgrade Backwalk.
    """
    install(MODULE_SOURCE, say)
