"""Making, recognising and growing filesystems, with the host's own tools."""

from pathlib import Path

from dra.errors import Problem
from dra.host.machine import Host
from dra.host.programs import ProgramFailed
from lvm.sizes import Filesystem

_TIMEOUT = 600
_FORCE = {"ext4": ("-F", "-m0"), "xfs": ("-f",)}
_NOTHING_FOUND = 2


async def make(host: Host, device: str, type: Filesystem) -> None:
    """Overwrites whatever is there: the caller knows that it is nobody's."""
    await host.run((f"mkfs.{type}", "-q", *_FORCE[type], device), step="mkfs", timeout=_TIMEOUT)


async def probe(host: Host, device: str) -> str | None:
    """The type of the filesystem, or of whatever else has left its signature."""
    done = await host.run(("blkid", "--probe", "--output=export", device), check=False)
    if done.code == _NOTHING_FOUND and not done.stderr:
        return None
    if done.code:
        raise ProgramFailed("blkid", done)
    values = dict(line.partition("=")[::2] for line in done.stdout.decode("latin-1").splitlines())
    return values.get("TYPE", "a partition table")


async def grow(host: Host, device: str, type: str, mounted_at: Path) -> None:
    """Fill the device, while the filesystem is in use."""
    if type in ("ext3", "ext4"):
        argv = ("resize2fs", device)
    elif type == "xfs":
        argv = ("xfs_growfs", str(mounted_at))
    else:
        raise Problem(f"{device} holds {type}, and only ext4 and xfs are grown; grow it by hand")
    await host.run(argv, step="grow-filesystem", timeout=_TIMEOUT)


def mount_options(type: str) -> tuple[str, ...]:
    # A snapshot that TopoLVM restored has the UUID of its origin, which xfs would refuse.
    return ("nouuid",) if type == "xfs" else ()
