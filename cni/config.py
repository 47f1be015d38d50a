"""The network driver's keys of the agent's config file."""

import itertools
import re
from collections import Counter
from functools import cached_property
from ipaddress import ip_address
from typing import Annotated, Any, ClassVar, Literal

from msgspec import Meta

from cni.addresses.pool import Pool
from cni.addresses.space import AddressSpace
from cni.addresses.spans import Span
from cni.chain import MOVERS, PLUGIN_NAME, Chain, ipam_of, parse
from cni.namespace_selector import NamespaceSelector
from cni.selection import RESOURCE_NAME
from cni.sriov_resources import DevicePlugin, Resource
from dra.base.quantity import BitsPerSecond
from dra.base.schema import Criteria, Section
from dra.device import device_name

Count = Annotated[int, Meta(ge=1, le=65535)]
Seconds = Annotated[float, Meta(ge=1, le=3600)]
MIN_BANDWIDTH = 10**6
MAX_IDS = 8192
MAX_BIN_DIRS = 64


class Match(Criteria, frozen=True):
    """Globs, all of which must fit."""

    name: str = ""
    """The interface's name, such as `eth[12]`."""
    mac: str = ""
    """Its MAC address."""
    pci_address: str = ""
    """Its PCI address, such as `0000:3b:00.0`."""
    pci_id: str = ""
    """Its vendor and device ids, such as `8086:159b`."""
    driver: str = ""
    """Its kernel driver."""


class Sriov(Section, frozen=True):
    vfs: Count
    """How many virtual functions (VFs) to offer."""
    trust: bool = False
    """Make each VF a trusted one."""
    spoof_check: bool = True
    """Have the NIC drop what a VF sends from another MAC address."""


class NicRule(Section, frozen=True):
    match: Match = Match()
    """The NICs that this rule is for; by default every physical NIC. Each key is a glob, and all
    must fit. An empty value is refused."""
    withhold: bool = False
    """Do not offer these NICs."""
    bandwidth: BitsPerSecond | None = None
    """The bandwidth to share out, in bits a second; by default the link's speed."""
    reserve: BitsPerSecond | None = None
    """The part of the bandwidth that is left over for the host; by default none."""
    best_effort: Count | None = None
    """Offer this many `attachments` in place of bandwidth, with no guarantee and no limit."""
    movable: bool = True
    """Whether a pod may take the whole NIC into its namespace. `false` keeps it on the host."""
    sriov: Sriov | None = None
    """Offer the NIC's SR-IOV virtual functions."""
    vfio: bool = False
    """Let a claim have the NIC, or with `sriov` a function, bound to vfio-pci for DPDK or a virtual
    machine, and offer those that are bound to it already. It needs an IOMMU."""

    def __post_init__(self) -> None:
        if self.best_effort and (self.bandwidth or self.reserve):
            raise ValueError("best-effort promises no bandwidth; drop it, or bandwidth and reserve")
        if self.bandwidth is not None and self.bandwidth - (self.reserve or 0) < MIN_BANDWIDTH:
            raise ValueError("bandwidth, less the reserve, must be 1M at least; it is in bit/s")


class Network(Section, frozen=True, dict=True):
    name: str
    """A DNS label, by which claims select the network."""
    config: Any
    """Its CNI config, with no `master`."""
    parent: str | Match | None = None
    """The NIC that pods' links are made on: a name, or a match as in `nics`. Where several fit, the
    first by name is used. An empty value is refused."""
    vlan: Annotated[int, Meta(ge=1, le=4094)] | None = None
    """A VLAN on the parent, which all pods of the network share."""
    pool: Pool | None = None
    """Addresses that the scheduler counts. Without it, the config's own `ipam` works, uncounted."""
    node_selector: dict[str, str] = {}
    """Offer the network only on nodes with these labels."""
    namespace_selector: NamespaceSelector = NamespaceSelector()
    """The namespaces that may join it; by default all. No other may claim its parent either."""
    resource_name: Annotated[str, Meta(pattern=RESOURCE_NAME)] | None = None
    """The resource, under `sriov-device-plugin`, whose virtual functions its pods get."""

    def __post_init__(self) -> None:
        if not self.name or device_name(self.name) != self.name:
            raise ValueError("name must be a DNS label: lower-case letters, digits and `-`")
        if isinstance(self.parent, str) and not self.parent.strip():
            raise ValueError("parent is empty, which would fit any NIC; name one, or drop the key")
        if "master" in self.chain.main:
            raise ValueError("move the config's master to `parent`, so that the NIC is protected")
        if self.parent and self.chain.kind in MOVERS:
            raise ValueError(f"{self.chain.kind} uses the NICs that a pod claims; drop `parent`")
        if self.vlan and self.chain.kind in ("ipoib", "rdma-device"):
            raise ValueError("InfiniBand has no VLANs; drop `vlan`, and give ipoib a `pkey`")
        if self.vlan and self.chain.kind in ("vlan", "vxlan", "host-device"):
            raise ValueError(f"pods cannot share a VLAN through {self.chain.kind}; use macvlan")
        if self.resource_name and self.chain.kind not in ("sriov", "rdma-device", "vfio", "bond"):
            raise ValueError(f"{self.chain.kind} takes no virtual function; drop `resource-name`")

    @cached_property
    def chain(self) -> Chain:
        parsed = parse(self.config, source=f"network {self.name}: config", default_name=self.name)
        if self.pool and ipam_of(parsed.main):
            raise ValueError("the network has both a pool and an ipam in its config; keep one")
        return parsed.with_main(ipam={"type": "static"}) if self.pool else parsed

    @property
    def parent_match(self) -> Match | None:
        return Match(name=self.parent) if isinstance(self.parent, str) else self.parent

    @property
    def cluster_wide(self) -> bool:
        return self.pool is not None and self.pool.cluster_wide

    @property
    def closed(self) -> bool:
        """Whether some namespaces may not join it."""
        return bool(self.namespace_selector.keys)

    @property
    def of_tenant(self) -> bool:
        """Whether it serves a NetworkAttachmentDefinition, whose author is not the operator."""
        return False

    @property
    def terminating(self) -> bool:
        """Whether its object is deleted, and stays only for the claims that hold it."""
        return False


class VlanRange(Section, frozen=True, dict=True):
    highest: ClassVar[int] = 4094
    ids: str | int
    """One id, or a range such as `100-199`."""
    scope: Literal["node", "cluster"] = "node"
    """With `node`, an id is one pod's on each node. With `cluster`, which needs the controller, it
    is one pod's in the whole cluster."""

    def __post_init__(self) -> None:
        if not self.numbers or self.numbers[0] < 1 or self.numbers[-1] > self.highest:
            raise ValueError(f"ids must be a number or a range like 100-199, in 1-{self.highest}")

    @cached_property
    def numbers(self) -> range:
        match = re.fullmatch(r"\s*(\d{1,9})\s*(?:-\s*(\d{1,9})\s*)?", str(self.ids), re.ASCII)
        return range(int(match[1]), int(match[2] or match[1]) + 1) if match else range(0)


class VxlanRange(VlanRange, frozen=True):
    highest: ClassVar[int] = 2**24 - 1
    remote: str = ""
    """Required. A multicast group, or the far end of the tunnel. It is reached over the claimed
    NIC, on which the host needs an address."""
    port: Count = 4789
    """The tunnel's UDP port."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.remote:
            raise ValueError("the key 'remote' is missing; give a multicast group or the far end")
        ip_address(self.remote)


class Runtime(Section, frozen=True):
    bin_dirs: tuple[str, ...] = ("/opt/cni/bin",)
    """Where the host keeps its CNI plugins, in 64 folders at most. A new or changed file is noticed
    in 3 s."""
    nri_socket: str = "/var/run/nri/nri.sock"
    """The container runtime's NRI socket."""
    timeout_seconds: Seconds = 30
    """How long one call of a plugin may take."""
    status_seconds: Seconds = 60
    """How often the plugins are asked for their STATUS."""
    plugins: tuple[str, ...] = ()
    """More plugins to publish as attributes, beside the usual ones and those of networks."""
    allow: dict[str, tuple[str, ...]] = {}
    """More plugins and keys that a claim may use, as `PLUGIN: [KEY, ...]`. Their values are not
    checked."""

    def __post_init__(self) -> None:
        if len(self.bin_dirs) > MAX_BIN_DIRS:
            raise ValueError(f"bin-dirs: there are more than the limit of {MAX_BIN_DIRS} folders")
        for path in (*self.bin_dirs, self.nri_socket):
            if not path.startswith("/") or ":" in path:
                raise ValueError(f"{path!r} must be an absolute path, with no `:`")
        for name in (*self.plugins, *self.allow):
            if not PLUGIN_NAME.fullmatch(name):
                raise ValueError(f"{name!r} is not a plugin's name; write one such as macvlan")


class Config(Section, frozen=True, dict=True):
    nics: tuple[NicRule, ...] = ()
    """Rules for which NICs are offered. The first rule that matches a NIC decides, and a NIC that
    matches none is withheld. With no rules, every physical NIC that the host does not use is
    offered."""
    networks: tuple[Network, ...] = ()
    """Named networks, which a claim can ask for with no CNI config of its own."""
    vlans: tuple[VlanRange, ...] = ()
    """VLAN ids that claims may take for themselves, 8,192 at most."""
    vxlans: tuple[VxlanRange, ...] = ()
    """VXLAN ids that claims may take for themselves, 8,192 at most."""
    sriov_device_plugin: DevicePlugin | None = None
    """Stand in for the SR-IOV device plugin: offer the virtual functions that its config selects,
    under the names of its resources."""
    cni: Runtime = Runtime()
    """How CNI plugins are found and run."""

    def __post_init__(self) -> None:
        names = Counter(network.name for network in self.networks)
        if twice := next((name for name, count in names.items() if count > 1), None):
            raise ValueError(f"networks: two are named {twice}; rename one")
        space = AddressSpace()
        try:
            for network in self.networks:
                if network.pool:
                    space.add(network.name, network.pool)
        except ValueError as error:
            raise ValueError(f"networks: {error}") from error
        for kind, ranges in self.id_ranges.items():
            if sum(len(id_range.numbers) for id_range in ranges) > MAX_IDS:
                raise ValueError(f"{kind}s: there are more than the limit of {MAX_IDS} ids")
            numbers = sorted(number for id_range in ranges for number in id_range.numbers)
            if same := next((a for a, b in itertools.pairwise(numbers) if a == b), None):
                raise ValueError(f"{kind}s: the id {same} is in two ranges; keep it in one")

    @property
    def id_ranges(self) -> dict[str, tuple[VlanRange, ...]]:
        return {"vlan": self.vlans, "vxlan": self.vxlans}

    @cached_property
    def has_cluster_pools(self) -> bool:
        return any(network.cluster_wide for network in self.networks)

    @property
    def allows_vfio(self) -> bool:
        return any(rule.vfio for rule in self.nics)

    @cached_property
    def resources(self) -> dict[str, Resource]:
        """The SR-IOV device plugin's, by name."""
        found = self.sriov_device_plugin.resources if self.sriov_device_plugin else {}
        if self.allows_vfio:
            return found
        return {name: resource.without_vfio() for name, resource in found.items()}

    def network(self, name: str) -> Network | None:
        return self._by_name.get(name)

    @cached_property
    def _by_name(self) -> dict[str, Network]:
        return {network.name: network for network in self.networks}

    def pooled(self) -> list[tuple[Span, str]]:
        """Every address that some pool counts, with its network's name."""
        return [
            (span, network.name)
            for network in self.networks
            for ip_range in (network.pool.ranges if network.pool else ())
            for span in ip_range.usable
        ]
