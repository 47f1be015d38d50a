"""Which processes have a device open? A driver does not let go of one until they have closed it."""

import contextlib
import os
import stat
from collections.abc import Collection, Iterator
from pathlib import Path

from dra.host.tree import HostPath, Tree


def numbers_under(tree: Tree, folder: HostPath) -> set[int]:
    """The numbers of all the device nodes that a folder of sysfs has, at any depth."""
    numbers = set()
    for inner, _, files in os.walk(tree.path(folder)):
        with contextlib.suppress(OSError, ValueError):
            if "dev" in files:
                major, minor = map(int, Path(inner, "dev").read_text().split(":"))
                numbers.add(os.makedev(major, minor))
    return numbers


def numbers_of(tree: Tree, nodes: Collection[str]) -> set[int]:
    return {number for node in nodes if (number := _number(tree.path(node)))}


def of(tree: Tree, numbers: set[int]) -> dict[str, set[int]]:
    """By a process, such as `Xorg (pid 812)`, those of `numbers` that it has open.

    It goes by number, since a container has nodes of its own.
    """
    return {
        f"{tree.read(f'/proc/{pid}/comm') or 'a process'} (pid {pid})": opened
        for pid in (tree.list("/proc") if numbers else ())
        if pid.isdecimal() and (opened := numbers.intersection(_open_in(tree, pid)))
    }


def _open_in(tree: Tree, pid: str) -> Iterator[int | None]:
    folder = tree.path(f"/proc/{pid}/fd")
    for name in tree.list(f"/proc/{pid}/fd"):
        with contextlib.suppress(OSError):
            # Any other file may be on a server that does not answer.
            if "dev" in (folder / name).readlink().parts:
                yield _number(folder / name)


def _number(path: Path) -> int | None:
    try:
        found = path.stat()
    except OSError:
        return None
    return found.st_rdev if stat.S_ISCHR(found.st_mode) else None
