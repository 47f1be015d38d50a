"""Asking the running probe for a GPU's reading, apart from its reports on health.

A request is the GPU's address and a socket for the answer. So no answer waits for another, and
the socket closes if the probe dies.
"""

import contextlib
import socket
from collections.abc import Callable, Iterator

import msgspec

from gpu.reading import Reading

_ANSWER_SECONDS = 30
_MOST_BYTES = 1 << 16


class Sampler:
    def __init__(self) -> None:
        self._channel: socket.socket | None = None

    @contextlib.contextmanager
    def connected(self) -> Iterator[socket.socket]:
        """Gives the probe's end of the channel."""
        self._channel, theirs = _pair()
        with self._channel, theirs:
            self._channel.setblocking(False)
            yield theirs

    def ask(self, address: str) -> Callable[[], Reading | None]:
        """Gives a function that blocks until the answer is there, or never will be."""
        ours, theirs = _pair()
        with theirs, contextlib.suppress(OSError):  # no probe runs, or it has stopped listening
            if self._channel:
                socket.send_fds(self._channel, [address.encode()], [theirs.fileno()])

        def answer() -> Reading | None:
            with ours, contextlib.suppress(OSError, msgspec.DecodeError):
                ours.settimeout(_ANSWER_SECONDS)
                return msgspec.json.decode(ours.recv(_MOST_BYTES), type=Reading)
            return None

        return answer


def requests(channel: socket.socket) -> Iterator[tuple[str, socket.socket]]:
    """The probe's side. It ends when the agent does."""
    while True:
        address, descriptors, _, _ = socket.recv_fds(channel, 64, 1)
        if not address:
            return
        for descriptor in descriptors:
            yield address.decode(), socket.socket(fileno=descriptor)


def _pair() -> tuple[socket.socket, socket.socket]:
    return socket.socketpair(type=socket.SOCK_SEQPACKET)
