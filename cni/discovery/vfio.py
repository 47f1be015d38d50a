"""Which NICs and functions can be bound to vfio-pci, and those that are bound to it already."""

from collections.abc import Collection, Iterator

from msgspec.structs import replace

from cni.config import Config
from cni.discovery import sysfs
from cni.discovery.nics import Nic, choose, rule_for
from cni.links import HostLinks, Link
from dra.device import Value
from dra.host import vfio
from dra.host.pci import VFIO_DRIVER, Bus
from dra.host.tree import Tree

_NOT_ALLOWED = "its rule does not allow it; an operator can set `vfio: true` there"


def completed(tree: Tree, config: Config, found: HostLinks) -> HostLinks:
    """With the IOMMU groups, and a link for each function that vfio-pci has and a rule allows."""
    bus = Bus(tree)
    functions = [function for function in bus.functions.values() if function.is_network]
    groups = {function.address: vfio.group_of(tree, function.address) for function in functions}
    nics = {link.topology.pci_address: link for link in reversed(found.links)}
    bound, notes = [], []
    for function in (function for function in functions if function.driver == VFIO_DRIVER):
        link = sysfs.describe_function(tree, bus, function)
        nic = nics.get(function.parent) if function.parent else link
        if not nic or not is_allowed(nic, config):
            continue
        if unsafe := groups[function.address].unsafe:
            notes.append(f"{link.name} is bound to {VFIO_DRIVER}, and is not offered: {unsafe}")
        else:
            bound.append(link)
    return replace(
        found, links=(*found.links, *bound), notes=(*found.notes, *notes), iommu_groups=groups
    )


def is_allowed(nic: Link, config: Config) -> bool:
    rule = rule_for(nic, config)
    return rule is not None and rule.vfio and not rule.withhold


def obstacle(
    nic: Link,
    address: str | None,
    config: Config,
    host_links: HostLinks,
    held: Collection[str] = (),
) -> str:
    """Why a claim cannot have the function at `address`, which is `nic`'s own or a virtual one.

    `held` are the addresses of all that the claim gets through vfio.
    """
    if not is_allowed(nic, config):
        return _NOT_ALLOWED
    if not (group := host_links.iommu_groups.get(address or "")):
        return "it is no PCI function; select another NIC"
    if address == nic.topology.pci_address and host_links.shares_its_function(nic):
        return "its card has one PCI function for two ports; claim a virtual function"
    return group.obstacle(held)


def obstacle_of(nic: Nic, config: Config, host_links: HostLinks) -> str:
    """For a claim that holds nothing else. With SR-IOV, one function that can go will do."""
    link = nic.link
    if nic.terms.type == "nic" and nic.terms.pinned and is_allowed(link, config):
        return f"{nic.terms.pinned}; only a NIC that could move into a pod can leave its driver"
    found = [obstacle(link, address, config, host_links) for address in _addresses(nic)]
    return min(found, key=len, default="it has no virtual function yet")


def survey(config: Config, host_links: HostLinks) -> dict[str, str]:
    """For `drayard doctor`: by name, the obstacle of each NIC whose rule allows vfio."""
    offered, _ = choose(host_links, config, {}, {}, {})
    allowed = (nic for nic in offered.values() if is_allowed(nic.link, config))
    return {nic.link.name: obstacle_of(nic, config, host_links) for nic in allowed}


def attributes(nic: Nic, config: Config, host_links: HostLinks) -> dict[str, Value]:
    if not is_allowed(nic.link, config):
        return {}
    group = host_links.iommu_groups.get(nic.link.topology.pci_address or "")
    return {
        "vfio": not obstacle_of(nic, config, host_links),
        "vfioFunctions": sum(vf.on_vfio for vf in nic.vfs) or None,
        "iommuGroup": group.number if group and group.others and nic.terms.type == "nic" else None,
    }


def _addresses(nic: Nic) -> Iterator[str | None]:
    if nic.terms.type == "nic":
        yield nic.link.topology.pci_address
    elif nic.link.hardware:
        yield from nic.link.hardware.vfs
