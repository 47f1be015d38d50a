"""How a pod finds its virtual functions, as it would under the SR-IOV device plugin."""

from collections.abc import Iterable

from cni.chain import Json
from cni.plan import Attachment, Port
from dra import device_info
from dra.host.tree import Tree


def variables(host: Tree, attachment: Attachment, of_pod: Iterable[Attachment]) -> tuple[str, ...]:
    """`PCIDEVICE_*` and its `_INFO` twin, for the container that has this attachment's function.

    They list all of its functions of that resource, so that every claim sets the same value.
    """
    own = attachment.selection
    alike = (
        other
        for other in of_pod
        if (other.selection.resource_name, other.selection.container)
        == (own.resource_name, own.container)
    )
    functions = {
        address: _info(host, address)
        for other in sorted(alike, key=lambda other: other.selection.position)
        for port in other.ports
        if (address := port.taken.topology.pci_address)
    }
    return device_info.variables(own.resource_name or "", functions)


def described(host: Tree, port: Port) -> Json | None:
    """The `device-info` of an entry in the pod's network-status."""
    if not (address := port.taken.topology.pci_address):
        return None
    rdma = _children(host, address, "infiniband")
    return device_info.of(address, {"rdma-device": ",".join(rdma)} if rdma else None)


def _info(host: Tree, address: str) -> Json:
    info = device_info.details(host, address)
    rdma, verbs = (_children(host, address, kind) for kind in ("infiniband", "infiniband_verbs"))
    if rdma and verbs:
        nodes = {"uverbs": f"/dev/infiniband/{verbs[0]}", "rdma_cm": "/dev/infiniband/rdma_cm"}
        info["rdma"] = nodes | {"rdma_dev": rdma[0]}
    return info


def _children(host: Tree, address: str, kind: str) -> list[str]:
    return host.list(f"/sys/bus/pci/devices/{address}/{kind}")
