"""Netlink: changes as steps of the host, and dumps and events as undecoded messages.

pyroute2 makes the changes, and decodes a pod's routes and addresses. Its own dump decodes each
message whole, which takes several times as long as decoding what matters
(`make bench BENCH=netlink`). So dumps and events are read here.
"""

import asyncio
import errno
import os
import socket
import struct
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, TypeVar

from dra.base.errors import Problem
from dra.host.machine import Host
from dra.host.tree import HostPath

T = TypeVar("T")
Session = Any
"""A `pyroute2.IPRoute`."""
Send = Callable[..., None]
"""Takes a message's type and the parts of its body, and returns once the kernel has agreed."""

NEW_LINK, DEL_LINK, GET_LINK, SET_LINK = 16, 17, 18, 19
NEW_ADDRESS, DEL_ADDRESS, GET_ADDRESS = 20, 21, 22
NEW_ROUTE, DEL_ROUTE, GET_ROUTE = 24, 25, 26
GET_RULE = 34
NEW_QUEUE, DEL_QUEUE, NEW_FILTER = 36, 37, 44
CREATE, REPLACE = 0x600, 0x500
IFLA_ADDRESS, IFLA_IFNAME, IFLA_TXQLEN, IFLA_LINKINFO, IFLA_INFO_KIND = 1, 3, 13, 18, 1
IFF_UP, SCOPE_LINK = 1, 253
LINKS, ADDRESSES, ROUTES = 0x1, 0x110, 0x440
"""Groups to subscribe to; the last two cover IPv4 and IPv6."""

ROUTE, RDMA = socket.NETLINK_ROUTE, 20
"""Families."""

_HEADER = struct.Struct("IHHII")
_ERROR, _DONE = 2, 3
_DUMP_REQUEST, _CHANGE_REQUEST, _INTERRUPTED = 0x301, 0x5, 0x10
_REQUEST_BYTES = {GET_LINK: 16, GET_ADDRESS: 8, GET_ROUTE: 12, GET_RULE: 12}
_TYPE_BITS = 0x3FFF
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

    @property
    def errno(self) -> int:
        return -struct.unpack_from("i", self.body)[0] if self.type == _ERROR else 0

    def decode(self) -> Any:
        from pyroute2.netlink.rtnl.marshal import MarshalRtnl

        message = MarshalRtnl.msg_map[self.type](self.data)
        message.decode()
        return message


async def change(
    host: Host, step: str, function: Callable[[Session], T], *, netns: HostPath | None = None
) -> T:
    return await host.change(step, lambda: _in_session(step, function), netns=netns)


async def delete_link(
    host: Host, step: str, *, netns: HostPath | None = None, **which: int | str
) -> None:
    """By `index` or by `ifname`. One that is gone already is no error."""
    try:
        await change(host, step, lambda session: session.link("del", **which), netns=netns)
    except Refused as error:
        if error.code != errno.ENODEV:
            raise


async def change_raw(
    host: Host, step: str, function: Callable[[Send], None], *, netns: HostPath, family: int = ROUTE
) -> None:
    """For messages that the caller packs itself, where a session would cost too much."""

    def work() -> None:
        def send(kind: int, *body: bytes, flags: int = CREATE) -> None:
            channel.send(_request(kind, _CHANGE_REQUEST | flags, b"".join(body)))
            if code := next(_split(channel.recv(_BUFFER))).errno:
                raise _refused(step, code)

        with _open(family) as channel:
            function(send)

    await host.change(step, work, netns=netns)


def attribute(kind: int, *parts: bytes) -> bytes:
    value = b"".join(parts)
    return struct.pack("HH", 4 + len(value), kind) + value + bytes(-len(value) % 4)


def attributes(data: bytes) -> dict[int, bytes]:
    """Their values by their types, undecoded."""
    found, offset = {}, 0
    while offset + 4 <= len(data):
        length, kind = struct.unpack_from("HH", data, offset)
        found[kind & _TYPE_BITS] = data[offset + 4 : offset + length]
        offset += max(length + 3, 4) & ~3
    return found


def dump(
    kind: int, wanted: Callable[[Message], bool] = lambda message: True, *, family: int = ROUTE
) -> list[Message]:
    """All of this thread's namespace. It blocks."""
    found: list[Message] = []
    # A change during a dump can make the kernel skip an entry, and it says so.
    for _ in range(20):
        found, interrupted = [], False
        for message in _dump(kind, family):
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
        raise _refused(step, error.code) from error


def _refused(step: str, code: int) -> Refused:
    lacking = "; the kernel or the NIC's driver does not support it" * (code == errno.EOPNOTSUPP)
    return Refused(f"{step}: the kernel answered: {os.strerror(code)}{lacking}", code)


def _open(family: int = ROUTE) -> socket.socket:
    return socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, family)


def _request(kind: int, flags: int, body: bytes) -> bytes:
    return _HEADER.pack(_HEADER.size + len(body), kind, flags, 1, 0) + body


def _dump(kind: int, family: int) -> Iterator[Message]:
    with _open(family) as channel:
        channel.send(_request(kind, _DUMP_REQUEST, bytes(_REQUEST_BYTES.get(kind, 0))))
        while True:
            for message in _split(channel.recv(_BUFFER)):
                if code := message.errno:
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
