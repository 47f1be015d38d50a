"""The values of `--gpu`, `--nic`, `--volume` and `--dataset`, such as `2,model=H100`."""

import re
from collections.abc import Callable
from typing import Annotated, Literal, TypeVar

from msgspec import Meta, field

from dra.base import schema
from dra.base.errors import Invalid
from dra.base.quantity import Quantity
from dra.kube import syntax
from lvm.api.io_limits import BytesPerSecond
from lvm.api.sizes import Filesystem

T = TypeVar("T")

_MOST_CHARACTERS = 1000
_OF_A_LINK = ("ip", "subnet", "ifname", "mtu")
_Count = Annotated[int, Meta(ge=1, le=32)]


class Gpu(schema.Section, frozen=True):
    count: _Count = 1
    vendor: str = ""
    model: str = ""
    memory: Quantity | None = None
    profile: str = ""
    shares: Annotated[int, Meta(ge=1)] | None = None
    rails: _Count | None = None
    vfio: bool = False
    device_class: str = ""

    def __post_init__(self) -> None:
        if self.profile and self.shares:
            raise ValueError("a partition is not shared; drop profile or shares")
        if self.vfio and (part := "profile" if self.profile else "shares" if self.shares else ""):
            raise ValueError(f"vfio hands over a whole GPU; drop {part}")


class Nic(schema.Section, frozen=True):
    count: _Count | None = None
    type: Literal["macvlan", "ipvlan", "host-device", "sriov", "ipoib", "rdma-device"] | None = None
    network: str = ""
    name: str = ""
    bandwidth: Quantity | None = None
    rdma: bool = False
    protocol: Literal["infiniband", "roce", "iwarp"] | None = None
    vfio: bool = False
    vlan: str = ""
    vxlan: str = ""
    bond: Annotated[int, Meta(ge=2, le=8)] | None = None
    mode: str = ""
    ip: str = ""
    subnet: str = ""
    gateway: str = ""
    ifname: str = ""
    mac: str = ""
    mtu: int | None = None
    device_class: str = ""

    def __post_init__(self) -> None:
        self._check_ids()
        self._check_pairs()
        self._check_vfio()
        self._check_infiniband()
        self._check_addresses_and_type()

    def _check_ids(self) -> None:
        for key, most in (("vlan", 4094), ("vxlan", 2**24 - 1)):
            text = getattr(self, key)
            numeric = re.fullmatch(r"[0-9]{1,8}", text) and 1 <= int(text) <= most
            if text and text.lower() != "any" and not numeric:
                raise ValueError(f"{key}: expected `any`, or an id from 1 to {most}")

    def _check_pairs(self) -> None:
        for first, others, why in (
            ("network", ("subnet", "gateway", "mode", "mtu", "mac"), "the network sets that"),
            ("vfio", ("bond", "vxlan", "mode", "mtu", "rdma"), "the kernel makes no interface"),
            ("vfio", ("network",), "the network sets the type"),
            ("ip", ("subnet",), "an interface has one IPAM"),
            ("vlan", ("vxlan",), "give each its own --nic"),
            ("bond", ("vxlan", "name"), "a bond is made of any free NICs or VFs"),
        ):
            if clash := getattr(self, first) and self._first_of(*others):
                raise ValueError(f"{first} does not go with {clash}: {why}")

    def _check_vfio(self) -> None:
        if self.vfio and self.type != "sriov":
            if self.type not in (None, "host-device"):
                raise ValueError(f"vfio hands over a whole NIC or a function; drop {self.type}")
            if key := self._first_of("bandwidth", "vlan", "mac"):
                raise ValueError(f"the host sets {key} only on a function; add sriov, or drop it")

    def _check_infiniband(self) -> None:
        if self.is_infiniband and (key := self._first_of("vlan", "vxlan", "bond", "mac")):
            raise ValueError(f"InfiniBand has no {key}; drop it")
        if self.protocol == "infiniband" and self.type in ("macvlan", "ipvlan"):
            raise ValueError(f"{self.type} needs Ethernet; write ipoib, host-device or sriov")
        if self.is_infiniband and self.protocol not in (None, "infiniband"):
            raise ValueError(f"{self.type} needs InfiniBand; drop {self.protocol}")
        if self.plugin == "rdma-device" and (key := self._first_of("bandwidth", *_OF_A_LINK)):
            raise ValueError(f"an RDMA device alone has no {key}; add sriov or ipoib, or drop it")

    def _check_addresses_and_type(self) -> None:
        if self.network and self.ip == "dhcp":
            raise ValueError("network does not go with ip=dhcp: the network sets that")
        if self.gateway and not self.subnet and self.ip in ("", "dhcp"):
            raise ValueError("gateway goes with ip=ADDRESS/BITS or with subnet")
        if self.type not in (None, "sriov") and (self.vlan or self.vxlan):
            raise ValueError(f"a vlan or vxlan is its own type of interface; drop {self.type}")
        if self.type in ("macvlan", "ipvlan") and self.bond:
            raise ValueError(f"a bond is made of whole NICs or of VFs; drop {self.type}")

    @property
    def plugin(self) -> str:
        """The CNI plugin that makes the interface."""
        if self.vfio or self.bond:
            return "vfio" if self.vfio else "bond"
        if not self.type and self.protocol == "infiniband" and not self.network:
            return "host-device" if self._first_of(*_OF_A_LINK) else "rdma-device"
        return self.type or self._first_of("vlan", "vxlan") or "macvlan"

    @property
    def is_infiniband(self) -> bool:
        return self.protocol == "infiniband" or self.type in ("ipoib", "rdma-device")

    @property
    def forgoes_rdma(self) -> bool:
        """Whether it selects a NIC for its RDMA, and then takes a share, which comes without."""
        asks = self.rdma or self.protocol in ("roce", "iwarp")
        return asks and self.type != "sriov" and self.bandwidth is not None

    def _first_of(self, *keys: str) -> str:
        return next((key for key in keys if getattr(self, key)), "")


class Volume(schema.Section, frozen=True):
    size: Quantity | None = None
    volume_class: str = field(default="", name="class")
    mount: str = ""
    fs: Filesystem | None = None
    options: str = ""
    block: bool = False
    device: str = ""
    owner: int | None = None
    group: int | None = None
    mode: str = ""
    encrypted: bool = False
    throughput: BytesPerSecond | None = None
    iops: Quantity | None = None
    aligned: bool = False
    device_class: str = ""


class Dataset(schema.Section, frozen=True):
    name: str
    mount: str = ""
    device_class: str = ""

    def __post_init__(self) -> None:
        if fault := syntax.subdomain(self.name) or syntax.label_value(self.name):
            raise ValueError(f"name: {fault}")


def gpu(text: str) -> Gpu:
    def bare(word: str) -> tuple[str, str]:
        return (word, "true") if word == "vfio" else ("count", word)

    return _parse("--gpu", text, Gpu, bare)


def nic(text: str) -> Nic:
    def bare(word: str) -> tuple[str, str]:
        implied = {"rdma": "true", "vfio": "true", "vlan": "any", "vxlan": "any", "bond": "2"}
        if word in implied:
            return word, implied[word]
        if word in ("infiniband", "roce", "iwarp"):
            return "protocol", word
        return ("count" if word.isdigit() else "bandwidth" if word[0].isdigit() else "type"), word

    return _parse("--nic", text, Nic, bare)


def volume(text: str) -> Volume:
    def bare(word: str) -> tuple[str, str]:
        return (word, "true") if word in ("block", "encrypted", "aligned") else ("size", word)

    return _parse("--volume", text, Volume, bare)


def dataset(text: str) -> Dataset:
    return _parse("--dataset", text, Dataset, lambda word: ("name", word))


def _parse(flag: str, text: str, kind: type[T], bare: Callable[[str], tuple[str, str]]) -> T:
    """`bare` gives the key and the value for a word that has no `=`."""
    if len(text) > _MOST_CHARACTERS or not text.isprintable():
        raise Invalid(f"{flag}: expected printable text of {_MOST_CHARACTERS} characters at most")
    values: dict[str, str] = {}
    for word in filter(None, map(str.strip, text.split(","))):
        key, equals, value = map(str.strip, word.partition("="))
        key, value = (
            (key.lower(), value) if equals else bare(word.lower() if word.isalpha() else word)
        )
        if key in values or not value:
            fault = "is given twice" if value else "has no value"
            raise Invalid(f"{flag} {text}: {key} {fault}")
        values[key] = value.lower() if key in ("type", "fs", "vendor", "protocol") else value
    return schema.convert(values, kind, source=f"{flag} {text}")
