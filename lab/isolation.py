"""Network and mount namespaces of its own for this thread, and all that it starts."""

import contextlib
import ctypes
import os
from collections.abc import Iterator
from pathlib import Path

from lab.programs import run

_FILESYSTEM_STATE, _MOUNTS, _NETWORK = 0x200, 0x20000, 0x40000000
_libc = ctypes.CDLL(None, use_errno=True)


def _check(status: int) -> None:
    if status:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))


@contextlib.contextmanager
def isolated() -> Iterator[None]:
    """Inside are a loopback interface, an empty /run, and a /sys that shows the new network."""
    folder = Path.cwd()
    own = Path("/proc/thread-self/ns")
    with (own / "mnt").open("rb") as mounts, (own / "net").open("rb") as network:
        _check(_libc.unshare(_MOUNTS | _NETWORK))
        try:
            run("mount", "--make-rprivate", "/")
            run("mount", "-t", "tmpfs", "tmpfs", "/run")
            run("mount", "--mkdir", "--rbind", "/sys/fs/cgroup", "/run/cgroup")
            run("mount", "-t", "sysfs", "sysfs", "/sys")
            run("mount", "--move", "/run/cgroup", "/sys/fs/cgroup")
            run("ip", "link", "set", "lo", "up")
            yield
        finally:
            # A thread cannot change its mount namespace while it shares its root with another.
            _check(_libc.unshare(_FILESYSTEM_STATE))
            _check(_libc.setns(mounts.fileno(), _MOUNTS))
            _check(_libc.setns(network.fileno(), _NETWORK))
            os.chdir(folder)
