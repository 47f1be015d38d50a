"""Hearing of changes to block devices, so that an outside change need not wait for the poll."""

import asyncio
import contextlib
import errno
import logging
from collections.abc import Callable, Iterator

log = logging.getLogger(__name__)


@contextlib.contextmanager
def listening(on_change: Callable[[], None]) -> Iterator[None]:
    """The kernel's events include those that udev asks for when lvm has written to a disk."""
    import pyudev

    try:
        monitor = pyudev.Monitor.from_netlink(pyudev.Context(), source="kernel")
        monitor.filter_by("block")
        monitor.start()
    except (ImportError, OSError) as error:
        log.warning("cannot follow udev, so changes to disks show within a minute: %s", error)
        yield
        return

    def drain() -> None:
        try:
            heard = bool(list(iter(lambda: monitor.poll(timeout=0), None)))
        except OSError as error:
            heard = error.errno == errno.ENOBUFS  # events were lost
        if heard:
            on_change()

    loop = asyncio.get_running_loop()
    loop.add_reader(monitor.fileno(), drain)
    try:
        yield
    finally:
        loop.remove_reader(monitor.fileno())
