"""The child process: `python -m gpu.nvml.probe LIBRARY SECONDS ADDRESS...`.

It reports every SECONDS, and at once after an XID. It opens no GPU but those that it is given.
Its standard input is a socket, on which the agent asks for readings.
"""

import contextlib
import ctypes
import os
import socket
import sys
import threading
import time
from collections import Counter
from collections.abc import Iterator
from typing import Any, NoReturn

import msgspec
import pynvml as nvml

from gpu.nvml import queries, sampler
from gpu.nvml.queries import Handle
from gpu.nvml.report import Asking, Board, Report, Xid

_NO_INSTANCE = 0xFFFFFFFF
_XIDS_A_REPORT = 64
_TURNS_BEFORE_REOPENING = 6
_GRACE_SECONDS = 0.1

Message = Asking | Report


class _Readings:
    """Each is taken in a thread of its own, and a GPU that hangs is not asked a second time."""

    def __init__(self) -> None:
        self.handles: dict[str, Handle] = {}
        self.xids: Counter[str] = Counter()
        self._threads: dict[str, threading.Thread] = {}

    def serve(self) -> NoReturn:
        """The process ends with the agent."""
        try:
            for address, reply in sampler.requests(socket.socket(fileno=0)):
                if (last := self._threads.get(address)) and last.is_alive():
                    last.join(_GRACE_SECONDS)
                if last and last.is_alive():
                    reply.close()
                    continue
                thread = threading.Thread(target=self._answer, args=(address, reply), daemon=True)
                thread.start()
                self._threads[address] = thread
        finally:
            os._exit(0)

    def pause(self) -> None:
        """The library must not be shut down under a call."""
        self.handles = {}
        for thread in list(self._threads.values()):
            thread.join(_GRACE_SECONDS * 10)

    def _answer(self, address: str, reply: socket.socket) -> None:
        with reply, contextlib.suppress(nvml.NVMLError, OSError):
            if handle := self.handles.get(address):
                reply.send(msgspec.json.encode(queries.reading(handle, self.xids[address])))


class _Session:
    """From one nvmlInit to its shutdown."""

    def __init__(self, addresses: list[str], readings: _Readings) -> None:
        self._readings = readings
        self._addresses = addresses
        self._events = queries.optional(nvml.nvmlEventSetCreate)
        self._handles: dict[str, Handle] = {}
        self._errors: dict[str, str] = {}
        self._links: dict[str, tuple[str, ...]] = {}

    def messages(self, seconds: float) -> Iterator[Message]:
        """Ends some turns after a GPU has failed: only a new session sees it come back."""
        version = queries.optional(nvml.nvmlSystemGetDriverVersion)
        for address in self._addresses:
            yield Asking(address)
            self._open(address)
        self._readings.handles = self._handles
        xids: tuple[Xid, ...] = ()
        patience = _TURNS_BEFORE_REOPENING
        while True:
            boards = {}
            for address in self._addresses:
                yield Asking(address)
                boards[address] = self._board(address)
            yield Report(driver_version=version or None, boards=boards, xids=xids)
            patience -= any(board.error for board in boards.values())
            xids = tuple(self._wait(seconds))
            self._readings.xids.update(xid.address for xid in xids)
            if patience <= 0 and not xids:
                return

    def _open(self, address: str) -> None:
        try:
            handle = self._handles[address] = nvml.nvmlDeviceGetHandleByPciBusId(address)
            if self._events:
                kinds = nvml.nvmlEventTypeXidCriticalError
                queries.optional(nvml.nvmlDeviceRegisterEvents, handle, kinds, self._events)
        except nvml.NVMLError as error:
            self._errors[address] = str(error)

    def _board(self, address: str) -> Board:
        if address in self._errors:
            return Board(error=self._errors[address])
        handle = self._handles[address]
        if address not in self._links:
            others = ((name, peer) for name, peer in self._handles.items() if name != address)
            self._links[address] = tuple(
                name for name, peer in others if queries.nvlink(handle, peer)
            )
        try:
            return queries.board(handle, self._links[address])
        except nvml.NVMLError as error:
            return Board(error=str(error))

    def _wait(self, seconds: float) -> Iterator[Xid]:
        addresses = {_pointer(handle): address for address, handle in self._handles.items()}
        for turn in range(_XIDS_A_REPORT):
            try:
                event = nvml.nvmlEventSetWait(self._events, 0 if turn else int(seconds * 1000))
            except nvml.NVMLError as error:
                if error.value != nvml.NVML_ERROR_TIMEOUT and not turn:
                    time.sleep(seconds)  # with a GPU lost, the wait fails at once
                return
            if address := addresses.get(_pointer(event.device)):
                instance = None if event.gpuInstanceId == _NO_INSTANCE else event.gpuInstanceId
                yield Xid(address, event.eventData, instance)


def _pointer(handle: Any) -> int | None:
    return ctypes.cast(handle, ctypes.c_void_p).value


def _messages(library: str, seconds: float, addresses: list[str]) -> Iterator[Message]:
    readings = _Readings()
    threading.Thread(target=readings.serve, daemon=True).start()
    try:
        # pynvml asks the loader for the library by its name, and so gets this copy.
        ctypes.CDLL(library)
        while True:
            nvml.nvmlInit()
            yield from _Session(addresses, readings).messages(seconds)
            readings.pause()
            with contextlib.suppress(nvml.NVMLError):
                nvml.nvmlShutdown()
    except nvml.NVMLError as error:
        cure = "reload the NVIDIA kernel module, in the version of its libraries"
        yield Report(error=f"NVML cannot start: {error}; {cure}")
    except OSError as error:
        cure = "install the NVIDIA driver's libraries, or set gpus.nvml-library"
        yield Report(error=f"NVML cannot be loaded: {error}; {cure}")


def main() -> None:
    library, seconds, *addresses = sys.argv[1:]
    # Keep what the library prints out of the reports.
    with os.fdopen(os.dup(1), "wb") as reports:
        os.dup2(2, 1)
        for message in _messages(library, float(seconds), addresses):
            reports.write(msgspec.json.encode(message) + b"\n")
            reports.flush()


if __name__ == "__main__":
    main()
