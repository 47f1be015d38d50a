"""Which interfaces an Ethernet or an InfiniBand link can give a pod. No I/O happens here."""

import hashlib
import re

from cni.chain import Chain
from cni.links import Link

_OF_ETHERNET = ("macvlan", "ipvlan", "vlan", "bridge")
_OF_INFINIBAND = ("ipoib", "rdma-device")
_ETHERNET_FUNCTION_KEYS = ("mac", "vlan", "vlanQoS", "min_tx_rate", "max_tx_rate")
_NO_GUIDS = ("00:00:00:00:00:00:00:00", "ff:ff:ff:ff:ff:ff:ff:ff")


def can_carry(link: Link, kind: str) -> bool:
    if link.is_bare:
        return kind in ("rdma-device", "vfio")
    return kind not in (_OF_ETHERNET if link.is_infiniband else _OF_INFINIBAND)


def mismatch(link: Link, chain: Chain, *, of_a_function: bool = False) -> str:
    """Why the link, or a function of it, cannot serve this config; empty where it can."""
    kind, keys, port = chain.kind, chain.main, link.rdma_port
    if not can_carry(link, kind):
        if link.is_bare:
            return f"it has no IP interface for {kind}; use rdma-device, or load ib_ipoib"
        if link.is_infiniband:
            return f"it is InfiniBand, and {kind} needs Ethernet; use ipoib or host-device"
        return f"it is Ethernet, and {kind} needs InfiniBand; select by `rdmaProtocol`"
    isolates = keys.get("rdmaIsolation") or "rdma" in chain.programs
    if isolates and not (port and port.exclusive):
        return "rdmaIsolation needs an RDMA device, and ib_core loaded with netns_mode=0"
    if kind == "ipoib" and link.lower:
        return "it is an IPoIB child, which can have no children; use its port, with a `pkey`"
    # A port that is not active yet, or a recording, shows no partitions.
    if kind == "ipoib" and "pkey" in keys and port and port.partitions:
        try:
            key = parse_pkey(keys["pkey"])
        except ValueError as error:
            return str(error)
        if key not in port.partitions:
            return f"the subnet manager has not put it in the partition {key:#06x}"
    if of_a_function and link.is_infiniband:
        if kind == "bond":
            return "it is InfiniBand, whose functions cannot be bonded; give each an interface"
        if name := next(filter(keys.get, _ETHERNET_FUNCTION_KEYS), None):
            return f"it is InfiniBand, whose functions have no `{name}`; drop the key"
    return ""


def parse_pkey(value: object) -> int:
    """A partition, with no membership bit. Text is hexadecimal, as sysfs and `ip link` have it."""
    if isinstance(value, str) and re.fullmatch(r"(?i)(0x)?[0-9a-f]{1,4}", value.strip()):
        value = int(value, 16)
    if type(value) is not int or not 0 < value <= 0xFFFF or value == 0x8000:
        raise ValueError("pkey: expected a partition's key, from 0x0001 to 0x7fff")
    return value & 0x7FFF


def parse_guid(value: object) -> str:
    """Also as sysfs and `ibstat` spell it, and as Go reads it."""
    digits = re.sub(r"^0x|[-:.]", "", value.strip().lower()) if isinstance(value, str) else ""
    guid = bytes.fromhex(digits).hex(":") if re.fullmatch(r"[0-9a-f]{16}", digits) else ""
    if not guid or guid in _NO_GUIDS:
        raise ValueError(f"{str(value)[:64]!r} is not a GUID such as 02:00:00:00:00:00:00:01")
    return guid


def own_guid(pf: Link, vf: Link) -> str:
    """A new function has none. It gets a local one, always the same, which a partition can list."""
    if vf.guid and vf.guid not in _NO_GUIDS:
        return vf.guid
    seed = f"{pf.guid} {vf.topology.pci_address}".encode()
    return (b"\x02" + hashlib.sha256(seed).digest()[:7]).hex(":")
