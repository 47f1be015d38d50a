"""The config files of NCCL and UCX. Both libraries put the environment above their files."""

from collections.abc import Sequence

from cni.journal import Interface

# An old NCCL takes any line that has an equals sign for a setting, a comment too.
_HEADER = "# Written by Drayard from this pod's claims. The environment wins over this file."
_CLUSTER_INTERFACE = "eth0"


def for_nccl(interfaces: Sequence[Interface]) -> str:
    """A value that starts with `=` is matched whole. Without it, mlx5_1 would take mlx5_10 too.

    The GID is left for NCCL to find: its index depends on the addresses that the device has.
    """
    ports, names = _rdma_ports(interfaces), _addressed(interfaces)
    if ports:
        # Sockets only introduce the ranks then, and not every rail need reach every other.
        return _file(NCCL_IB_HCA=f"={ports}", NCCL_SOCKET_IFNAME=f"={_CLUSTER_INTERFACE}")
    return _file(NCCL_IB_DISABLE="1", NCCL_SOCKET_IFNAME=f"={names or _CLUSTER_INTERFACE}")


def for_ucx(interfaces: Sequence[Interface]) -> str:
    devices = _rdma_ports(interfaces) or _addressed(interfaces) or _CLUSTER_INTERFACE
    return _file(UCX_NET_DEVICES=devices)


def _rdma_ports(interfaces: Sequence[Interface]) -> str:
    ports = (port.rdma for interface in _chosen(interfaces) for port in interface.attachment.ports)
    return ",".join(dict.fromkeys(f"{port.device}:{port.number}" for port in ports if port))


def _addressed(interfaces: Sequence[Interface]) -> str:
    usable = (interface for interface in _chosen(interfaces) if interface.addresses)
    return ",".join(interface.attachment.if_name for interface in usable)


def _chosen(interfaces: Sequence[Interface]) -> list[Interface]:
    return [interface for interface in interfaces if interface.attachment.nccl]


def _file(**settings: str) -> str:
    return "".join(f"{line}\n" for line in (_HEADER, *map("=".join, settings.items())))
