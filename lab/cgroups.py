"""A sandbox's own cgroups, which hold all that its container runtimes create."""

import contextlib
import os
from pathlib import Path

ROOT = Path("/sys/fs/cgroup")


def choose(name: str) -> list[Path]:
    """One folder in each hierarchy."""
    if (ROOT / "cgroup.controllers").exists():
        # With version 2, a cgroup that holds processes (ours does) can give children no controller.
        return [ROOT / name]
    folders = []
    for line in Path("/proc/self/cgroup").read_text().splitlines():
        _, controllers, ours = line.split(":", 2)
        parent = ROOT / (controllers.removeprefix("name=") or "unified") / ours.lstrip("/")
        if (parent / "cgroup.procs").exists():
            folders.append(parent / name)
    return folders


def create(folder: Path) -> None:
    parent = folder.parent
    if (parent / "cgroup.controllers").exists():
        for controller in (parent / "cgroup.controllers").read_text().split():
            with contextlib.suppress(OSError):  # a controller that we lack only loses a limit
                (parent / "cgroup.subtree_control").write_text(f"+{controller}")
    folder.mkdir(exist_ok=True)
    if (folder / "cpuset.mem_exclusive").exists():
        # A new version 1 cpuset has no CPU and no memory, and takes no process.
        for setting in ("cpuset.cpus", "cpuset.mems"):
            (folder / setting).write_text((parent / setting).read_text())
    if (folder / "cpu.shares").exists():
        # By default, a whole cluster would weigh as much as any one process beside it.
        (folder / "cpu.shares").write_text("4096")


def remove(folder: Path) -> None:
    for path, _, _ in os.walk(folder, topdown=False):
        Path(path).rmdir()
