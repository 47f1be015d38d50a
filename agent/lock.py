"""One agent runs on a node at a time."""

import asyncio
import fcntl
import logging
import os
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

from dra.errors import Problem, explain

log = logging.getLogger(__name__)

_WAIT_SECONDS = 60  # as long as an agent that was told to stop may take


@asynccontextmanager
async def alone(state_dir: Path) -> AsyncIterator[None]:
    """The kernel releases the lock however the process ends."""
    path = state_dir / "agent.lock"
    try:
        state_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
        # Opened for reading, so that running pods are served from a read-only disk too.
        descriptor = os.open(path, os.O_RDONLY | os.O_CREAT, 0o600)
    except OSError as error:
        raise Problem(
            f"cannot use the state folder: {explain(error)}; run as root, or set --state-dir"
        ) from error
    try:
        if not _take(descriptor):
            log.warning("another agent holds %s; waiting for it to stop", path)
            deadline = time.monotonic() + _WAIT_SECONDS
            while not _take(descriptor):
                if time.monotonic() > deadline:
                    raise Problem(f"another agent runs on this node and holds {path}; stop it")
                await asyncio.sleep(0.2)
        yield
    finally:
        os.close(descriptor)


def _take(descriptor: int) -> bool:
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
