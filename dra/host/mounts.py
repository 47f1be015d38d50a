"""The host's mounts. A device is known by its number, since it has many names."""

import contextlib
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from dra.host.machine import Host

_TIMEOUT = 120  # a mount may replay a journal, and an unmount writes out all that is cached
_STOPPED = {b"ro", b"emergency_ro", b"shutdown"}  # newer kernels say the last two of ext4


@dataclass(frozen=True)
class Mount:
    device: int
    root: str
    """The part of the filesystem that is mounted: `/`, unless this is a bind mount."""
    path: Path
    type: str
    read_only: bool
    filesystem_read_only: bool


def table(host: Host) -> list[Mount]:
    """Oldest first."""
    return parse(Path(f"/proc/{1 if host.entered else 'thread-self'}/mountinfo").read_bytes())


def parse(mountinfo: bytes) -> list[Mount]:
    mounts = []
    for line in mountinfo.split(b"\n")[:-1]:
        own, _, shared = line.partition(b" - ")
        _, _, number, root, path, options, *_ = own.split(b" ")
        kind, *_, shared_options = shared.split(b" ")
        mounts.append(
            Mount(
                device=os.makedev(*map(int, number.split(b":"))),
                root=_unescape(root),
                path=Path(_unescape(path)),
                type=kind.decode(),
                read_only=b"ro" in options.split(b","),
                filesystem_read_only=not _STOPPED.isdisjoint(shared_options.split(b",")),
            )
        )
    return mounts


def at(host: Host, path: Path) -> list[Mount]:
    """What is mounted on `path`, the visible one last."""
    # The last part is not followed: to look at a broken filesystem may hang or fail.
    real = Path(host.resolve(path.parent)) / path.name
    return [mount for mount in table(host) if mount.path == real]


async def make_point(host: Host, path: Path) -> None:
    point = host.path(path)

    def make() -> None:
        point.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        point.mkdir(mode=0o750, exist_ok=True)

    if not point.exists():
        await host.change("mount-point-make", make)


async def mount(
    host: Host, source: str | Path, target: Path, *, type: str = "", options: Sequence[str] = ()
) -> None:
    flags = [*(("-t", type) if type else ()), *(("-o", ",".join(options)) if options else ())]
    argv = ("mount", *flags, "--source", str(source), "--target", str(target))
    await host.run(argv, timeout=_TIMEOUT)


async def release(host: Host, path: Path) -> None:
    """Unmount all that is on `path`, then remove the bare mount point. No file is ever deleted."""
    for _ in at(host, path):
        await host.run(("umount", "--", str(path)), timeout=_TIMEOUT)
    point = host.path(path.parent) / path.name

    def remove() -> None:
        with contextlib.suppress(FileNotFoundError):
            if point.is_block_device() or (point.is_file() and not point.stat().st_size):
                point.unlink()
            else:
                point.rmdir()

    if os.path.lexists(point):
        await host.change("mount-point-remove", remove)


def _unescape(field: bytes) -> str:
    return os.fsdecode(re.sub(rb"\\([0-3][0-7]{2})", lambda code: bytes([int(code[1], 8)]), field))
