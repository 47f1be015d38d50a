"""Reading the host's files, wherever its root is mounted.

Real machines and recordings alike have missing files and dangling links, so a read that fails
gives nothing instead of raising.
"""

import os
from pathlib import Path, PurePosixPath

HostPath = str | os.PathLike[str]
_MAX_LINKS = 40


class Tree:
    def __init__(self, root: Path, *, own_kernel: bool) -> None:
        self._root = root
        self._is_own_root = root == Path("/")
        self._own_kernel = own_kernel
        self.denied: set[str] = set()
        """What could not be read for lack of permission."""

    def path(self, path: HostPath) -> Path:
        """Where this process finds the host's `path`."""
        if self._is_direct(path):
            return Path(path)
        return self._root / self.resolve(path).relative_to("/")

    def resolve(self, path: HostPath) -> PurePosixPath:
        """The host's own name for `path`, with links followed but never out of its root."""
        if self._is_direct(path):
            return PurePosixPath(os.path.realpath(path))
        # Text and not Path objects, which would cost more than the system calls do.
        done, ahead, links = "", os.fspath(path).split("/")[::-1], 0
        while ahead and links < _MAX_LINKS:
            part = ahead.pop()
            if part == "..":
                done = done.rpartition("/")[0]
            elif part not in ("", "."):
                try:
                    target = os.readlink(f"{self._root}{done}/{part}")  # noqa: PTH115
                except OSError:
                    done = f"{done}/{part}"
                else:
                    done, links = "" if target.startswith("/") else done, links + 1
                    ahead += reversed(target.split("/"))
        return PurePosixPath("/dev/null/too-many-links" if ahead else done or "/")

    def boot_id(self) -> str:
        return self.read("/proc/sys/kernel/random/boot_id") or ""

    def exists(self, path: HostPath) -> bool:
        return os.access(self.path(path), os.F_OK)

    def read(self, path: HostPath) -> str | None:
        """A small text file, stripped."""
        try:
            with open(self._located(path), errors="replace") as file:  # noqa: PTH123
                return file.read().strip(" \t\r\n\0")
        except PermissionError:
            self.denied.add(str(path))
        except OSError:
            pass
        return None

    def read_int(self, path: HostPath, *, base: int = 10) -> int | None:
        try:
            return int(self.read(path) or "", base)
        except ValueError:
            return None

    def link_name(self, path: HostPath) -> str | None:
        """The last part of a link's target, such as a device's driver, even where it dangles."""
        folder, _, name = os.fspath(path).rpartition("/")
        try:
            target = os.readlink(f"{self._located(f'{folder}/')}/{name}")  # noqa: PTH115
            return PurePosixPath(target).name
        except OSError:
            return None

    def list(self, path: HostPath) -> list[str]:
        try:
            return sorted(entry.name for entry in self.path(path).iterdir())
        except PermissionError:
            self.denied.add(str(path))
        except OSError:
            pass
        return []

    def _located(self, path: HostPath) -> HostPath:
        """`path`, without making a Path where none is needed: a discovery reads thousands."""
        return path if self._is_direct(path) else self.path(path)

    def _is_direct(self, path: HostPath) -> bool:
        # A privileged pod in the host's PID and network namespaces sees the same /sys and /proc.
        kernel = self._own_kernel and os.fspath(path).startswith(("/sys/", "/proc/"))
        return kernel or self._is_own_root
