"""Which of a NIC's virtual functions belong to which resource of the SR-IOV device plugin."""

from collections.abc import Iterable, Iterator

from cni.config import Config
from cni.links import HostLinks, Link
from cni.sriov_resources import Function, Resource

MAX_PER_NIC = 8
"""Each is a capacity of the NIC's device, and takes the room of an attribute."""


def resource_of(vf: Link, pf: Link, config: Config) -> Resource | None:
    address = vf.topology.pci_address or ""
    plugin, numbered = config.sriov_device_plugin, pf.hardware.vfs if pf.hardware else ()
    if not plugin or not vf.hardware or address not in numbered:
        return None
    vendor, _, device = (vf.hardware.pci_id or "").partition(":")
    function = Function(
        pci_address=address,
        vendor=vendor,
        device=device,
        driver=vf.hardware.driver or "",
        link_type="infiniband" if vf.is_infiniband or pf.is_infiniband else "ether",
        rdma=vf.rdma,
        number=numbered.index(address),
        pf_name=pf.name,
        pf_address=pf.topology.pci_address or "",
    )
    return plugin.resource_of(function)


def served(vfs: Iterable[Link], pf: Link, config: Config) -> dict[Link, str]:
    """Those of `vfs` that are offered under a resource's name, with that name."""
    found = ((vf, resource_of(vf, pf, config)) for vf in vfs)
    return {vf: resource.name for vf, resource in found if resource and not resource.obstacle}


def selects_from(pf: Link, host_links: HostLinks, config: Config) -> bool:
    """Whether a resource has a function of this NIC that is on the host."""
    if not config.sriov_device_plugin or not pf.hardware or not pf.hardware.vfs:
        return False
    return bool(served(host_links.links, pf, config))


def notes(config: Config) -> Iterator[str]:
    for resource in config.resources.values():
        if resource.obstacle:
            yield f"the device plugin's resource {resource.name} is not served: {resource.obstacle}"
