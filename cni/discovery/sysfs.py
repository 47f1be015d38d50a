"""What sysfs adds to netlink's account of a link, and all that a recording has."""

import re
from pathlib import PurePosixPath

from msgspec.structs import replace

from cni.discovery import rdma
from cni.links import Hardware, Link
from dra.device import Topology, device_name, pci_name
from dra.host.netlink import IFF_UP
from dra.host.pci import Bus, Function
from dra.host.tree import Tree

NET = PurePosixPath("/sys/class/net")
ETHERNET, INFINIBAND = 1, 32
_REPRESENTOR = re.compile(r"(c\d+)?pf\d+([vs]f\d+)?")


def describe(tree: Tree, bus: Bus, link: Link) -> Link:
    folder = NET / link.name
    megabits = tree.read_int(folder / "speed") or 0
    # Drivers say "unknown" with -1, in 16 or 32 bits.
    known = 0 < megabits < 2**31 and megabits != 0xFFFF
    link = replace(link, speed=megabits * 10**6 if known else None)
    if not _is_physical(tree, link):
        return link
    function = bus.behind(folder / "device")
    topology = bus.topology(function)
    if function and function.class_code is not None and not function.is_network:
        # A USB NIC hangs behind a controller, whose address is not its own.
        function, topology = None, Topology(None, topology.pcie_root, topology.numa_node)
    return replace(link, hardware=_hardware(tree, link, function), topology=topology)


def describe_bare(tree: Tree, bus: Bus, link: Link) -> Link:
    """An InfiniBand port that has no IP interface. It keeps its id if it gets one later."""
    assert link.rdma_port
    folder, port = rdma.DEVICES / link.rdma_port.device, link.rdma_port.number - 1
    if function := bus.behind(folder / "device"):
        hardware = _of_function(tree, folder, function, port)
    else:
        name = f"guid-{link.guid.replace(':', '-')}" if link.guid else link.name
        hardware = Hardware(device_name(name), str(tree.resolve(folder / "device")), port=port)
    return replace(link, hardware=hardware, topology=bus.topology(function))


def describe_function(tree: Tree, bus: Bus, function: Function) -> Link:
    """One whose driver makes no link. It has the id that its link would have."""
    hardware = _of_function(tree, function.path, function, 0)
    hardware = replace(hardware, path=str(function.path), driver=function.driver)
    return Link(0, function.address, hardware=hardware, topology=bus.topology(function))


def recorded_links(tree: Tree) -> list[Link]:
    names = [name for name in tree.list(NET) if tree.exists(NET / name)]
    numbers = {name: number for number, name in enumerate(names, start=1)}
    return [
        _recorded(tree, name, numbers)
        for name in names
        if tree.read_int(NET / name / "type") in (ETHERNET, INFINIBAND, None) and name != "lo"
    ]


def recorded_default_routes(tree: Tree) -> set[str]:
    """The names of the links that carry one."""
    four, six = (
        [line.split() for line in (tree.read(f"/proc/net/{name}") or "").splitlines()]
        for name in ("route", "ipv6_route")
    )
    return {row[0] for row in four if row[7:8] == ["00000000"]} | {
        row[-1] for row in six if row[1:2] == ["00"]
    }


def _recorded(tree: Tree, name: str, numbers: dict[str, int]) -> Link:
    folder = NET / name
    entries = tree.list(folder)
    flags = tree.read_int(folder / "flags", base=16)
    kind = re.search(
        r"^DEVTYPE=(bond|bridge|vlan|vxlan)$", tree.read(folder / "uevent") or "", re.M
    )
    lower = next(
        (entry.removeprefix("lower_") for entry in entries if entry.startswith("lower_")), ""
    )
    is_member = "master" in entries or "brport" in entries
    return Link(
        index=numbers[name],
        name=name,
        mac=tree.read(folder / "address") or "",
        mtu=tree.read_int(folder / "mtu") or 0,
        up=flags is None or bool(flags & IFF_UP),
        carrier=tree.read_int(folder / "carrier") != 0,
        kind=kind[1] if kind else "",
        master=numbers.get(tree.link_name(folder / "master") or "", -1) if is_member else 0,
        lower=numbers.get(lower, 0),
    )


def _is_physical(tree: Tree, link: Link) -> bool:
    folder = NET / link.name
    return (
        link.kind in ("", "ipoib")
        and not (link.lower and link.kind)
        and (tree.link_name(folder / "device") is not None or tree.exists(folder / "device"))
        and not tree.exists(folder / "phy80211")
        and not (link.is_infiniband and tree.exists(folder / "parent"))
        and not _REPRESENTOR.fullmatch(tree.read(folder / "phys_port_name") or "")
    )


def _hardware(tree: Tree, link: Link, function: Function | None) -> Hardware:
    folder = NET / link.name
    if function:
        return _of_function(tree, folder, function, tree.read_int(folder / "dev_port") or 0)
    path, driver = str(tree.resolve(folder / "device")), tree.link_name(folder / "device/driver")
    mac = (link.permanent_mac or link.mac).replace(":", "-")
    return Hardware(device_name(f"mac-{mac}" if mac else link.name), path, driver)


def _of_function(tree: Tree, folder: PurePosixPath, function: Function, port: int) -> Hardware:
    vfs: list[str] = []
    while address := tree.link_name(function.path / f"virtfn{len(vfs)}"):
        vfs.append(address)
    ids = (function.vendor, function.device)
    return Hardware(
        id=pci_name(function.address) + (f"-port{port}" if port else ""),
        path=str(tree.resolve(folder / "device")),
        driver=tree.link_name(folder / "device/driver"),
        pci_id=None if None in ids else "{:04x}:{:04x}".format(*ids),
        pf=function.parent,
        vfs=tuple(vfs),
        possible_vfs=tree.read_int(function.path / "sriov_totalvfs") or 0,
        port=port,
        port_id=tree.read(folder / "phys_port_id") or "",
    )
