"""The kernel's word that a GPU may have come, gone or changed its driver."""

import asyncio
import logging
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from dra.errors import explain
from dra.tasks import Signal

log = logging.getLogger(__name__)

_GPU_CLASSES = (0x03, 0x12)


@contextmanager
def watching(signal: Signal) -> Iterator[bool]:
    """Fire `signal` on such an event. Gives False where the events cannot be had."""
    try:
        monitor = _monitor()
    except (ImportError, OSError) as error:
        log.warning("GPUs are polled, because udev cannot be watched: %s", explain(error))
        monitor = None
    if monitor is None:
        yield False
        return

    def drain() -> None:
        try:
            while (device := monitor.poll(timeout=0)) is not None:
                pci_class = int(device.properties.get("PCI_CLASS", "0"), 16) >> 16
                if device.subsystem != "pci" or pci_class in _GPU_CLASSES:
                    signal.fire()
        except OSError:
            signal.fire()  # the socket overflowed, and anything may have been missed

    loop = asyncio.get_running_loop()
    loop.add_reader(monitor.fileno(), drain)
    try:
        yield True
    finally:
        loop.remove_reader(monitor.fileno())


def _monitor() -> Any:
    import pyudev

    # The kernel's own events need no udevd, which some nodes do not run.
    monitor = pyudev.Monitor.from_netlink(pyudev.Context(), source="kernel")
    for subsystem in ("drm", "kfd", "pci"):
        monitor.filter_by(subsystem)
    monitor.start()
    return monitor
