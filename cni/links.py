"""A network interface as it was found, and whether the host depends on it."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping
from fnmatch import fnmatchcase
from functools import cached_property
from typing import TYPE_CHECKING, Literal

from msgspec import Struct

from cni.addresses.spans import Span
from cni.config import Match
from dra.device import Topology, device_name
from dra.host.pci import VFIO_DRIVER

if TYPE_CHECKING:
    from dra.host.vfio import Group

OUR_VLANS = "dray-"
"""How the host's VLAN links that carry our networks are named, and our IPoIB children marked."""
_ETHERNET_MAC = len("00:00:00:00:00:00")
_GUID = len("00:00:00:00:00:00:00:00")
_USB_GADGETS = ("cdc_ether", "cdc_ncm", "cdc_eem", "cdc_subset", "rndis_host")


class Hardware(Struct, frozen=True, omit_defaults=True):
    id: str
    path: str
    """In sysfs, where it stays while the interface is in a pod."""
    driver: str | None = None
    pci_id: str | None = None
    pf: str | None = None
    """The PCI address of the physical function, where this is a virtual one."""
    vfs: tuple[str, ...] = ()
    """The PCI addresses of its virtual functions, by their number."""
    possible_vfs: int = 0
    port: int = 0
    """Its number among the links of one PCI function."""
    port_id: str = ""
    """The card's own name for the socket behind it."""


class RdmaPort(Struct, frozen=True, omit_defaults=True):
    device: str
    """Such as mlx5_0."""
    number: int
    """From 1."""
    protocol: Literal["infiniband", "roce", "iwarp"]
    guid: str = ""
    """The port's, on InfiniBand."""
    partitions: tuple[int, ...] = ()
    """The keys that the subnet manager has given a physical port."""
    exclusive: bool = False
    """The kernel shows its device in one network namespace only."""
    software: bool = False
    """Soft RoCE or soft iWARP."""
    has_siblings: bool = False
    """Its device has the card's other port too, as that of a ConnectX-3 does."""

    lacks_verbs: bool = False
    """The kernel makes no device nodes for it."""

    @property
    def obstacle(self) -> str:
        """Why no pod can have it."""
        if self.lacks_verbs:
            return f"{self.device} has no device node; load the module ib_uverbs"
        if self.exclusive and self.has_siblings:
            return f"{self.device} has two ports, which exclusive mode cannot give to pods apart"
        return ""

    @property
    def is_infiniband(self) -> bool:
        return self.protocol == "infiniband"


class Link(Struct, frozen=True, omit_defaults=True):
    index: int
    name: str
    mac: str = ""
    mtu: int = 0
    up: bool = True
    carrier: bool = True
    kind: str = ""
    """Such as bond or veth; empty for hardware."""
    alias: str = ""
    master: int = 0
    lower: int = 0
    tag: int = 0
    """Its VLAN or VXLAN id."""
    permanent_mac: str = ""
    # The rest is not told by netlink.
    speed: int | None = None
    hardware: Hardware | None = None
    topology: Topology = Topology()
    rdma: bool = False
    rdma_port: RdmaPort | None = None
    """A link that an earlier version wrote down has only `rdma`."""
    host_use: str = ""
    """Why the host counts as using it."""
    device: str = ""
    """Its id, where claims hold it under another than its name gives."""

    @property
    def id(self) -> str:
        """Its name as a device."""
        return self.hardware.id if self.hardware else self.device or device_name(self.name)

    @property
    def leads_to_the_bmc(self) -> bool:
        """A BMC shows itself as a USB gadget. Whoever has that link can reach its login."""
        return self.hardware is not None and self.hardware.driver in _USB_GADGETS

    @property
    def is_ours(self) -> bool:
        if self.kind == "ipoib" and self.alias.startswith(OUR_VLANS):
            return True
        return self.kind in ("vlan", "ipoib") and self.name.startswith(OUR_VLANS)

    @property
    def has_netdev(self) -> bool:
        """If not, it stands for hardware of which the host has no network interface."""
        return self.index > 0

    @property
    def on_vfio(self) -> bool:
        return self.hardware is not None and self.hardware.driver == VFIO_DRIVER

    @property
    def is_bare(self) -> bool:
        """Whether it is an InfiniBand port that has no IP interface."""
        return not self.has_netdev and self.rdma_port is not None

    @property
    def is_infiniband(self) -> bool:
        return len(self.mac) > _ETHERNET_MAC or bool(
            self.rdma_port and self.rdma_port.is_infiniband
        )

    @property
    def guid(self) -> str:
        """Of an InfiniBand port. An IPoIB address ends with it."""
        if len(self.mac) > _ETHERNET_MAC:
            return self.mac[-_GUID:]
        return self.rdma_port.guid if self.rdma_port else ""

    @property
    def is_vf(self) -> bool:
        return bool(self.hardware and self.hardware.pf)

    @property
    def fault(self) -> str:
        if not self.up:
            return f"its link is down; `ip link set {self.name} up` raises it"
        if self.is_infiniband and not self.carrier:
            return "its port is not active; check the cable and the subnet manager"
        return "" if self.carrier else "it has no carrier"

    def fits(self, match: Match) -> bool:
        """A virtual link fits only a match that names it."""
        hardware = self.hardware or Hardware("", "")
        pairs = (
            (self.name, match.name),
            (self.mac, match.mac.lower()),
            (self.topology.pci_address, match.pci_address.lower()),
            (hardware.pci_id, match.pci_id.lower()),
            (hardware.driver, match.driver),
        )
        fitting = all(fnmatchcase(value or "", glob) for value, glob in pairs if glob)
        return fitting and (self.hardware is not None or self.is_named_by(match))

    def is_named_by(self, match: Match) -> bool:
        """Whether a match that fits it singles it out. No glob names a member or the BMC's."""
        if self.master or self.leads_to_the_bmc:
            pairs = [
                (match.name, self.name),
                (match.mac.lower(), self.mac),
                (match.pci_address.lower(), self.topology.pci_address or ""),
            ]
            if self.hardware and not self.master and not self.host_use:
                pairs.append((match.driver, self.hardware.driver or ""))
            return any(said and said == value for said, value in pairs)
        return any(glob.strip("*") for glob in (match.name, match.mac, match.pci_address))


class HostLinks(Struct, frozen=True, dict=True):
    links: tuple[Link, ...] = ()
    """Without the many virtual links that no rule names and that stand on no NIC."""
    addresses: frozenset[Span] = frozenset()
    notes: tuple[str, ...] = ()
    iommu_groups: Mapping[str, "Group"] = {}
    """By the address of each network function on the bus, where some rule allows vfio."""

    def find(self, id: str) -> Link | None:
        return self._by_id.get(id)

    @cached_property
    def _by_id(self) -> dict[str, Link]:
        return {link.id: link for link in reversed(self.links)}

    @property
    def returned_children(self) -> list[Link]:
        """Pods' IPoIB children, which get their alias as they move in, and are back on the host."""
        return [link for link in self.links if link.is_ours and link.kind == "ipoib" and link.alias]

    def lacks(self, link: Link) -> bool:
        """Whether its function is known to have left the bus."""
        address, present = link.topology.pci_address, self.iommu_groups
        return bool(address and present) and address not in present

    def shares_its_function(self, link: Link) -> bool:
        return self._ports[link.topology.pci_address] > 1

    @cached_property
    def _ports(self) -> Counter[str | None]:
        return Counter(link.topology.pci_address for link in self.links)


def host_uses(
    links: Iterable[Link], default_routes: Collection[int], addresses: Mapping[int, str]
) -> dict[int, str]:
    """Why the host needs a link, by index."""
    by_index = {link.index: link for link in links}
    uppers = defaultdict(list)
    for link in by_index.values():
        if link.lower and not link.is_ours:
            uppers[link.lower].append(link.name)
    uses = {}
    for index, link in by_index.items():
        if index in default_routes:
            uses[index] = "it carries the host's default route"
        elif link.master:
            master = by_index.get(link.master)
            uses[index] = f"it is a member of {master.name if master else 'a bond or bridge'}"
        elif index in addresses:
            uses[index] = f"it has the host's address {addresses[index]}"
        elif index in uppers:
            uses[index] = f"the host's {min(uppers[index])} runs on it"
    return uses
