"""Running programs, waiting for things, and telling the user about both."""

import contextlib
import shlex
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, TypeVar

T = TypeVar("T")
Word = str | int | Path


class LabError(Exception):
    """A failure whose message is all that the user needs."""


class CommandFailed(LabError):
    def __init__(self, command: Sequence[Word], result: subprocess.CompletedProcess[str]) -> None:
        said = (result.stdout[-2000:] + result.stderr[-4000:]).strip()
        super().__init__(f"`{quoted(command)}` exited with {result.returncode}:\n{said}")
        self.returncode = result.returncode
        self.stdout = result.stdout
        self.stderr = result.stderr


def quoted(command: Sequence[Word]) -> str:
    return shlex.join(map(str, command))


def say(message: str) -> None:
    sys.stderr.write(f"lab: {message}\n")


def attempt(*command: Word, stdin: str = "", **options: Any) -> subprocess.CompletedProcess[str]:
    """Run a program to its end, whatever its exit status."""
    return subprocess.run(
        list(map(str, command)),
        input=stdin,
        capture_output=True,
        text=True,
        errors="replace",
        **options,
    )


def run(*command: Word, stdin: str = "", **options: Any) -> str:
    """Run a program that must succeed, and return its output."""
    result = attempt(*command, stdin=stdin, **options)
    if result.returncode:
        raise CommandFailed(command, result)
    return result.stdout


@contextlib.contextmanager
def background(*command: Word, log: Path) -> Iterator[subprocess.Popen[bytes]]:
    """Run a program for this block. It dies with its caller too."""
    with log.open("a") as output:
        process = subprocess.Popen(
            ["setpriv", "--pdeathsig=KILL", *map(str, command)],
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
        )
    try:
        yield process
    finally:
        process.terminate()
        process.wait()


def free_port(address: str = "127.0.0.1") -> int:
    with socket.create_server((address, 0)) as probe:
        return probe.getsockname()[1]


def wait_for(what: str, condition: Callable[[], T | None], timeout: float = 180) -> T:
    """The condition's first true value. An assertion that fails in it means "not yet"."""
    deadline = time.monotonic() + timeout
    pause = 0.05
    while True:
        reason = ""
        try:
            if value := condition():
                return value
        except AssertionError as error:
            reason = f": {error}"
        if time.monotonic() > deadline:
            raise LabError(f"gave up after {timeout:.0f} s of waiting for {what}{reason}")
        time.sleep(pause)
        pause = min(pause * 1.5, 0.5)


def side_by_side(*jobs: Callable[[], object]) -> None:
    with ThreadPoolExecutor(max(len(jobs), 1)) as pool:
        for future in [pool.submit(job) for job in jobs]:
            future.result()
