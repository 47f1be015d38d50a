"""The host's RDMA ports: which link each belongs to, and those that have no link."""

import re
from collections.abc import Iterator, Sequence
from pathlib import PurePosixPath
from typing import Literal

from msgspec.structs import replace

from cni.links import Link, RdmaPort
from cni.plan import Attachment
from dra.host.pci import Bus
from dra.host.tree import Tree

DEVICES = PurePosixPath("/sys/class/infiniband")
_VERBS = PurePosixPath("/sys/class/infiniband_verbs")
_MAD = PurePosixPath("/sys/class/infiniband_mad")
_NETNS_MODE = "/sys/module/ib_core/parameters/netns_mode"
_INFINIBAND_CLASSES = (0x0207, 0x0C06)
_RNIC = "4:"
_EMPTY_KEYS_AT_THE_END = 8
"""Each entry of a port's table of partitions is a call to its firmware, and there are 128."""


def is_exclusive(tree: Tree) -> bool:
    """Whether the kernel shows an RDMA device in one network namespace only."""
    return tree.read(_NETNS_MODE) in ("N", "0")


def ports(tree: Tree) -> Iterator[RdmaPort]:
    """Those in the host's namespace."""
    for device in tree.list(DEVICES):
        numbers = filter(str.isdigit, tree.list(DEVICES / device / "ports"))
        for number in sorted(map(int, numbers)) or [1]:
            yield _port(tree, device, number)


def assign(tree: Tree, links: Sequence[Link], found: Sequence[RdmaPort]) -> list[Link]:
    """`links`, each with its port."""
    owned = ((link, _port_of(tree, link, found)) for link in links)
    return [
        replace(link, rdma=not port.obstacle, rdma_port=port) if port else link
        for link, port in owned
    ]


def bare_links(tree: Tree, links: Sequence[Link], found: Sequence[RdmaPort]) -> Iterator[Link]:
    """The InfiniBand ports that have no IP interface, as yet without their hardware."""
    taken = {link.rdma_port for link in links}
    for port in (port for port in found if port.is_infiniband and port not in taken):
        # This folder is there, though empty, also while the interface is in a pod.
        if not tree.exists(DEVICES / port.device / "device/net"):
            rate = re.match(r"(\d+(\.\d+)?) Gb", tree.read(_folder(port) / "rate") or "")
            yield Link(
                index=0,
                name=port.device if port.number == 1 else f"{port.device}-{port.number}",
                carrier=is_active(tree, port),
                speed=int(float(rate[1]) * 10**9) or None if rate else None,
                rdma=not port.obstacle,
                rdma_port=port,
            )


def notes(tree: Tree, bus: Bus) -> Iterator[str]:
    for card in bus.functions.values():
        if (card.class_code or 0) >> 8 not in _INFINIBAND_CLASSES or card.parent:
            continue
        is_seen = any(tree.exists(card.path / name) for name in ("infiniband", "net"))
        if not is_seen and card.driver != "vfio-pci":
            yield (
                f"the InfiniBand card {card.address} is not offered, since it has no RDMA "
                "device; load its RDMA driver, such as mlx5_ib"
            )


def is_active(tree: Tree, port: RdmaPort) -> bool:
    return (tree.read(_folder(port) / "state") or "ACTIVE").endswith("ACTIVE")


def name_now(tree: Tree, link: Link) -> str:
    """Of the link's device, in whichever namespace. A rebind or a pod may have renamed it."""
    assert link.rdma_port
    if link.hardware and not link.rdma_port.software:
        folder = PurePosixPath(link.hardware.path, "infiniband_verbs")
        names = [tree.read(folder / verbs / "ibdev") for verbs in tree.list(folder)]
        if len(names) == 1 and names[0]:
            return names[0]
    return link.rdma_port.device


def exists(tree: Tree, link: Link) -> bool:
    """Whether the link still has a device, in whichever namespace."""
    assert link.rdma_port
    if link.hardware and not link.rdma_port.software:
        return bool(tree.list(PurePosixPath(link.hardware.path, "infiniband_verbs")))
    return is_anywhere(tree, link.rdma_port.device)


def is_anywhere(tree: Tree, device: str) -> bool:
    """The device nodes of one that is in a pod stay in the host's view."""
    named = (tree.read(_VERBS / name / "ibdev") for name in tree.list(_VERBS))
    return tree.exists(DEVICES / device) or device in named


def nodes(tree: Tree, attachment: Attachment) -> tuple[str, ...]:
    """The device nodes by which a container uses the attachment's RDMA devices."""
    own = (port.rdma for port in attachment.ports if port.rdma)
    return tuple(dict.fromkeys(node for port in own for node in _nodes_of(tree, port)))


def _nodes_of(tree: Tree, port: RdmaPort) -> tuple[str, ...]:
    """`issm` is left out, since it is for a subnet manager alone."""

    def own(folder: PurePosixPath) -> list[str]:
        names = tree.list(folder)
        return [name for name in names if tree.read(folder / name / "ibdev") == port.device]

    verbs = own(_VERBS)
    mad = [
        name
        for name in (own(_MAD) if port.is_infiniband else ())
        if name.startswith("umad") and tree.read_int(_MAD / name / "port") == port.number
    ]
    return tuple(f"/dev/infiniband/{name}" for name in (*verbs, *mad, "rdma_cm")) if verbs else ()


def _folder(port: RdmaPort) -> PurePosixPath:
    return DEVICES / port.device / "ports" / str(port.number)


def _port(tree: Tree, device: str, number: int) -> RdmaPort:
    home = DEVICES / device
    folder = home / "ports" / str(number)
    protocol: Literal["infiniband", "roce", "iwarp"] = "roce"
    if (tree.read(home / "node_type") or "").startswith(_RNIC):
        protocol = "iwarp"
    elif tree.read(folder / "link_layer") == "InfiniBand":
        protocol = "infiniband"
    is_virtual = tree.exists(home / "parent") or "virtual" in tree.resolve(home).parts
    port = RdmaPort(
        device,
        number,
        protocol,
        exclusive=is_exclusive(tree),
        software=is_virtual and protocol != "infiniband",
        # The ports of a switchdev NIC's representors are no sockets of the card.
        has_siblings=tree.exists(home / "ports/2") and not tree.exists(home / "ports/3"),
        lacks_verbs=tree.exists(_NETNS_MODE) and not tree.exists(_VERBS),
    )
    if not port.is_infiniband:
        return port
    is_function = tree.link_name(home / "device/physfn") is not None
    partitions = () if is_function else tuple(_partitions(tree, folder))
    return replace(port, guid=_guid(tree.read(folder / "gids/0")), partitions=partitions)


def _guid(text: str | None) -> str:
    """The last eight bytes of a GID or of a node's GUID, as `ip link` has them."""
    digits = re.search(r"[0-9a-f]{16}\Z", (text or "").replace(":", ""))
    return bytes.fromhex(digits[0]).hex(":") if digits else ""


def _partitions(tree: Tree, folder: PurePosixPath) -> Iterator[int]:
    index = empty = 0
    while empty < _EMPTY_KEYS_AT_THE_END:
        # The top bit only tells a full member from a limited one.
        if key := (tree.read_int(folder / "pkeys" / str(index), base=16) or 0) & 0x7FFF:
            yield key
        index, empty = index + 1, 0 if key else empty + 1


def _port_of(tree: Tree, link: Link, found: Sequence[RdmaPort]) -> RdmaPort | None:
    if not found or not link.has_netdev:
        return None
    folder = f"/sys/class/net/{link.name}"
    devices = tree.list(f"{folder}/device/infiniband") if link.hardware else ()
    own = [port for port in found if port.device in devices]
    if len(own) > 1:
        number = (tree.read_int(f"{folder}/dev_port") or 0) + 1
        by_guid = [port for port in own if port.guid and port.guid == link.guid]
        own = by_guid or [port for port in own if port.number == number] or own
    made = (port for port in found if port.software and _runs_on(tree, port, link))
    return own[0] if own else next(made, None)


def _runs_on(tree: Tree, port: RdmaPort, link: Link) -> bool:
    """A pod's link may have the same name, so the GUID must be made of this one's MAC address."""
    home = DEVICES / port.device
    parent = tree.read(home / "parent") or tree.read(_folder(port) / "gid_attrs/ndevs/0")
    guid = _guid(tree.read(home / "node_guid"))
    ends = (mac[-8:] for mac in (link.mac, link.permanent_mac) if mac)
    return parent == link.name and (not guid or guid[-8:] in ends)
