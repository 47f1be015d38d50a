"""A module of Drayard's own in a child process, for a library that may hang or crash."""

import asyncio
import contextlib
import os
import signal
import sys
from collections.abc import AsyncGenerator, Sequence
from pathlib import Path
from subprocess import PIPE

from dra.base.errors import Problem

_MAX_LINE = 1 << 20
_GRACE_SECONDS = 2
_PACKAGES = Path(__file__).resolve().parents[2]


class ChildFailed(Problem):
    """Its text follows the name of whatever the child stands for."""


async def lines(
    module: str, arguments: Sequence[str], *, silence: float, stdin: int = PIPE
) -> AsyncGenerator[bytes, None]:
    """What the child prints, until it ends or says nothing for `silence` seconds.

    Closing the generator kills the child. Its stdin closes if this process dies first; it is a
    pipe, unless the caller gives one end of its own socket.
    """
    search = os.pathsep.join(filter(None, (os.environ.get("PYTHONPATH"), str(_PACKAGES))))
    child = await asyncio.create_subprocess_exec(
        *(sys.executable, "-P", "-m", module, *arguments),
        stdin=stdin,
        stdout=PIPE,
        env={**os.environ, "PYTHONPATH": search},
        limit=_MAX_LINE,
        start_new_session=True,
    )
    assert child.stdout
    try:
        while True:
            async with asyncio.timeout(silence):
                line = await child.stdout.readline()
                if not line.endswith(b"\n"):
                    raise ChildFailed(_ending(await child.wait()))
            yield line
    except TimeoutError:
        raise ChildFailed(f"gave no answer for {silence:g} s") from None
    finally:
        if child.stdin:
            child.stdin.close()
        # One that is stuck in the kernel is reaped whenever it comes out.
        with contextlib.suppress(ProcessLookupError, TimeoutError):
            if child.returncode is None:
                os.killpg(child.pid, signal.SIGKILL)
            async with asyncio.timeout(_GRACE_SECONDS):
                await child.stdout.read()
                await child.wait()


def _ending(code: int) -> str:
    return f"crashed ({signal.strsignal(-code)})" if code < 0 else f"exited with {code}"
