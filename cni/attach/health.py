"""The health of NICs that are inside pods, where the host's own events do not reach."""

import asyncio
import contextlib
import logging
from collections.abc import Mapping, Sequence

from cni.attach import moving
from cni.discovery import namespaces
from cni.journal import Entry
from cni.links import Link
from dra.base import logs
from dra.base.errors import Problem
from dra.base.tasks import Latest
from dra.host import netlink, threads
from dra.host.machine import Host

log = logging.getLogger(__name__)

_BREATH_SECONDS = 0.2
"""A pod that may change its links must not be able to keep the agent busy."""


def moved_nics_of(entry: Entry) -> list[Link]:
    """A VF is left out: its health is its NIC's, which stays on the host."""
    attachments = (interface.attachment for interface in entry.interfaces)
    moved = (attachment for attachment in attachments if attachment.moves and attachment.has_link)
    return [port.link for attachment in moved for port in attachment.ports if not port.vf]


class MovedNics:
    def __init__(self, host: Host) -> None:
        self._host = host
        self.faults: Latest[Mapping[str, str]] = Latest({})
        """By device name."""

    async def follow(self, entry: Entry) -> None:
        """Until it is cancelled. It keeps the namespace alive, so cancel it before a detach."""
        try:
            await self._follow(entry)
        except (Problem, OSError) as error:
            logs.failure(log, f"cannot follow the NICs of claim {entry.record.claim}", error)

    async def _follow(self, entry: Entry) -> None:
        host, nics = self._host, moved_nics_of(entry)
        with contextlib.ExitStack() as stack:
            if not (netns := stack.enter_context(namespaces.held(host, entry.sandbox.netns))):
                return
            stack.callback(self.report, nics, {})
            events = await threads.call(
                lambda: netlink.Subscription(netlink.LINKS), netns=host.path(netns)
            )
            stack.callback(events.close)
            while True:
                inside = await namespaces.links_in(host, netns)
                faults = {link.id: _fault(moving.find_moved(inside, link)) for link in nics}
                self.report(nics, faults)
                await events.receive()
                await asyncio.sleep(_BREATH_SECONDS)

    def report(self, nics: Sequence[Link], faults: Mapping[str, str]) -> None:
        """`faults` are all that these NICs have now."""
        ids = {link.id for link in nics}
        others = {device: fault for device, fault in self.faults.value.items() if device not in ids}
        self.faults.set(others | {device: faults[device] for device in ids if faults.get(device)})


def _fault(link: Link | None) -> str:
    if not link:
        return "it is gone from its pod"
    return "" if link.carrier else "it has no carrier"
