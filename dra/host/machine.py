"""The one door to the host, which gives faults, timeouts and metrics one place."""

import asyncio
import os
from collections import defaultdict
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import asynccontextmanager
from pathlib import Path, PurePosixPath
from typing import TypeVar

from dra.base import metrics
from dra.base.errors import Problem
from dra.host import files, threads
from dra.host.programs import Completed, ProgramFailed, ProgramMissing, ProgramUnfit, Runner
from dra.host.tree import HostPath, Tree

T = TypeVar("T")

_SYSTEM_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
_STEPS_AT_ONCE = 8


class Host(Tree):
    """This machine, or with `recording` a copy of another's `sys/` and `proc/`.

    With `enter`, this process is in a pod: it reads the host's files through PID 1, and runs the
    host's programs in the namespaces of PID 1.
    """

    def __init__(self, *, enter: bool = False, recording: Path | None = None) -> None:
        root = recording or Path("/proc/1/root" if enter else "/")
        super().__init__(root, own_kernel=not recording)
        self.recorded = recording is not None
        self.entered = enter and not self.recorded
        folders = f"{os.environ.get('PATH', '/bin')}:{_SYSTEM_PATH}".split(":")
        self._search_path = [folder for folder in dict.fromkeys(folders) if folder.startswith("/")]
        self._runner = Runner(enter=self.entered)
        self._threads = threads.Pool()
        self._slots: defaultdict[str, asyncio.Semaphore]
        self._slots = defaultdict(lambda: asyncio.Semaphore(_STEPS_AT_ONCE))

    @asynccontextmanager
    async def step(self, name: str) -> AsyncIterator[None]:
        """Wraps every program and every change. `name` is a metric's label, so keep it general.

        Steps of one name are bounded apart from the rest: a hung lvm holds up no CNI plugin.
        """
        if self.recorded:
            raise Problem(f"{name} cannot run on a recording")
        async with self._slots[name]:
            with metrics.host_step(name):
                yield

    def which(self, program: str) -> str | None:
        """The host's path of a program."""
        on_path = (f"{folder}/{program}" for folder in self._search_path)
        for candidate in [program] if "/" in program else on_path:
            if candidate.startswith("/") and os.access(self._located(candidate), os.X_OK):
                return str(PurePosixPath(candidate))
        return None

    async def run(
        self,
        argv: Sequence[str],
        *,
        step: str = "",
        stdin: bytes | None = None,
        env: Mapping[str, str] | None = None,
        timeout: float = 30,
        check: bool = True,
    ) -> Completed:
        """Run one of the host's programs, with `env`, PATH and LC_ALL as its whole environment."""
        step = step or PurePosixPath(argv[0]).name
        async with self.step(step):
            env = {"PATH": ":".join(self._search_path), "LC_ALL": "C", **(env or {})}
            try:
                completed = await self._runner.execute(
                    argv, name=step, stdin=stdin, env=env, timeout=timeout
                )
            except OSError as error:
                if self.which(argv[0]):
                    raise ProgramUnfit(f"{argv[0]} cannot be started: {error.strerror}") from error
                raise ProgramMissing(f"{argv[0]} is not installed on the host") from None
            if check and completed.code:
                raise ProgramFailed(step, completed)
            return completed

    async def change(
        self, step: str, function: Callable[[], T], *, netns: HostPath | None = None
    ) -> T:
        """Make a change that is a blocking call, such as netlink or a write to sysfs."""
        async with self.step(step):
            if netns:
                return await threads.call(function, netns=self.path(netns))
            return await self._threads.call(function)

    async def change_mounts(
        self, step: str, function: Callable[[], None], *, timeout: float
    ) -> None:
        """Make a blocking call in the host's mount namespace, where paths are the host's own."""
        async with self.step(step):
            await self._runner.call(function, name=step, timeout=timeout)

    async def write(
        self, step: str, path: Path, data: bytes, *, durable: bool = True, mode: int = 0o600
    ) -> None:
        """Replace one of the agent's own files, in a folder that it shares with the host."""
        await self.change(step, lambda: files.replace(path, data, durable=durable, mode=mode))

    async def remove(self, step: str, path: Path, *, durable: bool = True) -> None:
        await self.change(step, lambda: files.remove(path, durable=durable))
