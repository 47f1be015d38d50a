"""Another look at the host's links whenever netlink tells of a change that counts."""

import asyncio
import contextlib
import struct
from collections.abc import Callable, Iterable
from functools import partial

from msgspec.structs import replace

from cni.config import Config, NicRule
from cni.discovery import rdma, scan
from cni.links import HostLinks, Link
from dra.base.tasks import Changes, Latest, Signal
from dra.device import Topology
from dra.host import netlink, threads, uevents
from dra.host.machine import Host
from dra.host.netlink import Message

_UNANNOUNCED_SECONDS = 300
"""For whatever else netlink says nothing of."""
_RDMA_SECONDS = 10


class Watch:
    def __init__(
        self, host: Host, config: Latest[Config], held: Callable[[], Iterable[Link]]
    ) -> None:
        self._host = host
        self._config = config
        self._held = held
        self._stale = Signal()
        self._turn = asyncio.Lock()
        self._known: dict[int, Link] = {}
        self._rdma_devices: list[str] = []
        self.host_links: Latest[HostLinks] = Latest()

    async def run(self) -> None:
        groups = netlink.LINKS | netlink.ADDRESSES | netlink.ROUTES
        with contextlib.closing(netlink.Subscription(groups)) as events:
            async with asyncio.TaskGroup() as tasks:
                tasks.create_task(self._listen(events), name="netlink events")
                tasks.create_task(self._follow_config(), name="matches of the config")
                tasks.create_task(self._follow_vfio(), name="functions bound to vfio-pci")
                tasks.create_task(self._poll_rdma(), name="poll of RDMA devices")
                async for _ in Changes(self._stale, every=_UNANNOUNCED_SECONDS):
                    await self.refresh()

    async def current(self) -> HostLinks:
        """The last look, unless an RDMA device has come or gone since."""
        found = await self.host_links.get()
        return (
            found if self._host.list(rdma.DEVICES) == self._rdma_devices else await self.refresh()
        )

    async def refresh(self) -> HostLinks:
        """For those who cannot act on what was true a moment ago."""
        async with self._turn:
            rdma_devices = self._host.list(rdma.DEVICES)
            found = await scan.look(self._host, self._config.value, self._pinned())
            self._rdma_devices = rdma_devices
            self._known = {link.index: _as_told(link) for link in found.links}
            self.host_links.set(found)
            return found

    def _pinned(self) -> list[Link]:
        """An id outlasts the claims that kept it, since more may have been allocated under it."""
        held = list(self._held())
        ids = {link.id for link in held}
        seen = self.host_links.value.links if self.host_links.known else ()
        return [*held, *(link for link in seen if link.device or link.id in ids)]

    async def _follow_config(self) -> None:
        """A look reads the whole PCI bus, and most new networks name a parent that is in view."""
        matches = scan.matches_of(self._config.value)
        async for _ in Changes(self._config):
            previous, matches = matches, scan.matches_of(self._config.value)
            if matches != previous:
                self._stale.fire()

    async def _poll_rdma(self) -> None:
        """No link tells of a new RDMA device, or of the state of a port that has none."""

        def have_changed(bare: Iterable[Link]) -> bool:
            ports = ((link.rdma_port, link.carrier) for link in bare if link.rdma_port)
            return any(rdma.is_active(self._host, port) != carrier for port, carrier in ports)

        while True:
            await asyncio.sleep(_RDMA_SECONDS)
            bare = [link for link in (await self.current()).links if link.is_bare]
            if len(bare) > 0 and await threads.call(partial(have_changed, bare)):
                self._stale.fire()

    async def _follow_vfio(self) -> None:
        """A function that is bound to vfio-pci has no link, so netlink tells nothing of it."""
        rules: tuple[NicRule, ...] = ()
        with contextlib.ExitStack() as listener:
            async for _ in Changes(self._config):
                config = self._config.value
                previous, rules = rules, config.nics if config.allows_vfio else ()
                if rules != previous:
                    listener.close()
                    if rules:
                        listener.enter_context(uevents.listening(("pci",), self._stale.fire))
                    self._stale.fire()

    async def _listen(self, events: netlink.Subscription) -> None:
        while True:
            messages = await events.receive()
            async with self._turn:  # judge them by the look that is under way, not the one before
                if messages is None or any(map(self._counts, messages)):
                    self._stale.fire()

    def _counts(self, message: Message) -> bool:
        """Pods come and go without causing a look."""
        if message.type in (netlink.NEW_ROUTE, netlink.DEL_ROUTE):
            return scan.is_default_route(message)
        index = struct.unpack_from("i", message.body, 4)[0]
        if message.type in (netlink.NEW_ADDRESS, netlink.DEL_ADDRESS):
            return index in self._known and scan.is_global_address(message)
        if message.type == netlink.DEL_LINK or not scan.is_usable_link(message):
            return index in self._known
        link = scan.parse_link(message)
        if index in self._known:
            return link != self._known[index]
        return scan.is_wanted(self._config.value)(link)


def _as_told(link: Link) -> Link:
    return replace(
        link,
        speed=None,
        hardware=None,
        topology=Topology(),
        rdma=False,
        rdma_port=None,
        host_use="",
        device="",
    )
