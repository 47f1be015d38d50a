"""Routing netlink: changes as steps of the host, and dumps and events as undecoded messages.

Decoding is what costs, so readers look at a message's header first and decode only what matters.
"""

import asyncio
import errno
import os
import socket
import struct
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, TypeVar

from dra.errors import Problem
from dra.host import threads
from dra.host.machine import Host
from dra.host.tree import HostPath

T = TypeVar("T")
Session = Any
"""A `pyroute2.IPRoute`."""

NEW_LINK, DEL_LINK, GET_LINK = 16, 17, 18
NEW_ADDRESS, DEL_ADDRESS, GET_ADDRESS = 20, 21, 22
NEW_ROUTE, DEL_ROUTE, GET_ROUTE = 24, 25, 26
LINKS, ADDRESSES, ROUTES = 0x1, 0x110, 0x440
"""Groups to subscribe to; the last two cover IPv4 and IPv6."""

_HEADER = struct.Struct("IHHII")
_ERROR, _DONE = 2, 3
_DUMP_REQUEST, _INTERRUPTED = 0x301, 0x10
_REQUEST_BYTES = {GET_LINK: 16, GET_ADDRESS: 8, GET_ROUTE: 12}
_BUFFER = 1 << 16


class Refused(Problem):
    def __init__(self, message: str, code: int) -> None:
        super().__init__(message)
        self.code = code


class Message(NamedTuple):
    type: int
    flags: int
    data: bytes

    @property
    def body(self) -> bytes:
        return self.data[_HEADER.size :]

    def decode(self) -> Any:
        from pyroute2.netlink.rtnl.marshal import MarshalRtnl

        message = MarshalRtnl.msg_map[self.type](self.data)
        message.decode()
        return message


async def change(
    host: Host, step: str, function: Callable[[Session], T], *, netns: HostPath | None = None
) -> T:
    return await host.change(step, lambda: _in_session(step, function), netns=netns)


async def read(host: Host, function: Callable[[Session], T], *, netns: HostPath | None = None) -> T:
    namespace = host.path(netns) if netns else None
    return await threads.call(lambda: _in_session("netlink", function), netns=namespace)


def dump(kind: int, wanted: Callable[[Message], bool] = lambda message: True) -> list[Message]:
    """All of this thread's namespace. It blocks."""
    found: list[Message] = []
    # A change during a dump can make the kernel skip an entry, and it says so.
    for _ in range(20):
        found, interrupted = [], False
        for message in _dump(kind):
            interrupted |= bool(message.flags & _INTERRUPTED)
            if message.type != _DONE and wanted(message):
                found.append(message)
        if not interrupted:
            break
    return found


class Subscription:
    """Events of the namespace in which it is made, which it keeps alive until it is closed."""

    def __init__(self, groups: int) -> None:
        self._socket = _open()
        self._socket.bind((0, groups))
        self._socket.setblocking(False)

    async def receive(self) -> list[Message] | None:
        """None if the kernel dropped some, after which only a dump tells the truth."""
        try:
            return list(_split(await asyncio.get_running_loop().sock_recv(self._socket, _BUFFER)))
        except OSError as error:
            if error.errno != errno.ENOBUFS:
                raise
            return None

    def close(self) -> None:
        self._socket.close()


def _in_session(step: str, function: Callable[[Session], T]) -> T:
    from pyroute2 import IPRoute, NetlinkError

    try:
        with IPRoute(groups=0) as session:
            return function(session)
    except NetlinkError as error:
        lacking = "; the kernel or the NIC's driver lacks it" * (error.code == errno.EOPNOTSUPP)
        reason = f"{step}: the kernel answered: {os.strerror(error.code)}{lacking}"
        raise Refused(reason, error.code) from error


def _open() -> socket.socket:
    return socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, socket.NETLINK_ROUTE)


def _dump(kind: int) -> Iterator[Message]:
    body = bytes(_REQUEST_BYTES[kind])
    with _open() as channel:
        channel.send(_HEADER.pack(_HEADER.size + len(body), kind, _DUMP_REQUEST, 1, 0) + body)
        while True:
            for message in _split(channel.recv(_BUFFER)):
                if message.type == _ERROR:
                    code = -struct.unpack_from("i", message.body)[0]
                    raise OSError(code, os.strerror(code), "netlink")
                yield message
                if message.type == _DONE:
                    return


def _split(data: bytes) -> Iterator[Message]:
    offset = 0
    while offset + _HEADER.size <= len(data):
        length, kind, flags, _, _ = _HEADER.unpack_from(data, offset)
        yield Message(kind, flags, data[offset : offset + length])
        offset += max(length + 3, _HEADER.size) & ~3
