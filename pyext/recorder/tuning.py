"""Drops what only tunes QEMU or the host, and so leaves the guest's machine as it is."""

from collections.abc import Iterator

from .options import Option

_DROPPED = frozenset(
    "alt-grab async-teardown ctrl-grab enable-sync-profile icount jitdump mem-prealloc no-frame "
    "no-kvm-irqchip no-quit nodefconfig only-migratable overcommit perfmap realtime show-cursor "
    "run-with singlestep tb-size".split()
)
_THREADS = r"(iothread(-vq-mapping(\..*)?)?|ioeventfd)=.*"
_HOST_IO = r"(.*\.)?aio(-max-batch)?=.*"
_VHOST = r"vhost(fds?|force)?(=.*)?"
_DROPPED_SETTINGS = {
    "device": _THREADS,
    "object": r"(host-nodes|policy|node-affinity)=.*",
    "drive": _HOST_IO,
    "blockdev": _HOST_IO,
    "net": _VHOST,
    "nic": _VHOST,
    "netdev": _VHOST,
}
_SILENT = ("none", "wav")


def _is_played(option: Option) -> bool:
    return option.name == "soundhw" or (
        option.name in ("audio", "audiodev")
        and option.settings("driver").get("driver") not in _SILENT
    )


def _muted(option: Option) -> Iterator[Option]:
    if option.name == "soundhw":
        # The boards have their speaker anyway.
        yield from (Option("audio", f"none,model={card}") for card in option.without("pcspk"))
    else:
        settings = option.settings("driver")
        kept = [f"{key}={settings[key]}" for key in ("id", "model") if key in settings]
        yield Option(option.name, ",".join(["none", *kept]))


def _needs_its_thread(option: Option) -> bool:
    """QEMU insists on one for the balloon's hints. The engine runs those in the main thread."""
    return option.name == "device" and "free-page-hint" in option.settings("driver")


def _is_dropped(option: Option) -> bool:
    tunes_kvm = option.name == "global" and "kvm-pit" in (option.value or "")
    return tunes_kvm or option.name in _DROPPED


def without_tuning(options: list[Option]) -> Iterator[Option]:
    for option in options:
        if _is_played(option):
            yield from _muted(option)
        elif option.name in _DROPPED_SETTINGS and not _needs_its_thread(option):
            yield option.dropping(_DROPPED_SETTINGS[option.name])
        elif not _is_dropped(option):
            yield option


def notices(options: list[Option]) -> Iterator[str]:
    """About what the user would miss."""
    if any(map(_is_played, options)):
        yield "the guest has its sound card, but its sound is not played"
    if any(option.name == "icount" for option in options):
        yield "-icount is left out, so the guest's clocks follow the host's"
