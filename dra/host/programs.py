"""Running one program to its end: no shell, a deadline, bounded output, and no child left."""

import asyncio
import contextlib
import os
import signal
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from subprocess import DEVNULL, PIPE

from dra.errors import Problem

MAX_OUTPUT = 16 << 20
_GRACE_SECONDS = 2


@dataclass(frozen=True)
class Completed:
    code: int
    stdout: bytes
    stderr: str


class ProgramMissing(Problem):
    pass


class ProgramTimedOut(Problem):
    pass


class ProgramFailed(Problem):
    def __init__(self, name: str, completed: Completed) -> None:
        said = " ".join(completed.stderr.split())[-800:] or "it printed no error"
        super().__init__(f"{name} exited with {completed.code}: {said}")
        self.completed = completed


class _Child(asyncio.SubprocessProtocol):
    def __init__(self) -> None:
        self.output = {1: bytearray(), 2: bytearray()}
        self.exited = asyncio.Event()
        self.finished = asyncio.Event()
        self.overflowed = False

    def pipe_data_received(self, fd: int, data: bytes) -> None:
        if len(self.output[fd]) + len(data) <= MAX_OUTPUT:
            self.output[fd] += data
        else:
            self.overflowed = True
            self.finished.set()

    def process_exited(self) -> None:
        self.exited.set()

    def connection_lost(self, exc: Exception | None) -> None:
        self.finished.set()


async def execute(
    argv: Sequence[str], *, name: str, stdin: bytes | None, env: Mapping[str, str], timeout: float
) -> Completed:
    transport, child = await asyncio.get_running_loop().subprocess_exec(
        _Child,
        *argv,
        stdin=DEVNULL if stdin is None else PIPE,
        env=env,
        cwd="/",
        start_new_session=True,
    )
    try:
        pipe = transport.get_pipe_transport(0)
        if stdin is not None and isinstance(pipe, asyncio.WriteTransport):
            pipe.write(stdin)
            pipe.write_eof()
        async with asyncio.timeout(timeout):
            await child.finished.wait()
    except TimeoutError:
        raise ProgramTimedOut(f"{name} did not finish in {timeout:g} s and was ended") from None
    finally:
        if child.overflowed or not child.finished.is_set():
            await _end(transport.get_pid(), child)
        transport.close()
    if child.overflowed:
        raise Problem(f"{name} printed more than {MAX_OUTPUT >> 20} MiB and was ended")
    code = transport.get_returncode() or 0
    return Completed(code, bytes(child.output[1]), child.output[2].decode(errors="replace"))


async def _end(group: int, child: _Child) -> None:
    """Ask, then insist. A child that is stuck in the kernel is reaped whenever it comes out."""
    for number in (signal.SIGTERM, signal.SIGKILL):
        with contextlib.suppress(ProcessLookupError, TimeoutError):
            os.killpg(group, number)
            async with asyncio.timeout(_GRACE_SECONDS):
                await child.exited.wait()
