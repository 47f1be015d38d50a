"""The keys of the plugins that the agent has built in, and those that ask for an address."""

import re
from typing import Annotated, Literal

import msgspec
from msgspec import Meta

from cni import link_types
from cni.addresses import spans
from cni.addresses.spans import Span
from cni.chain import Chain, Json
from dra.base.errors import Invalid
from dra.base.schema import convert

BOND_MODES = (
    *("balance-rr", "active-backup", "balance-xor", "broadcast"),
    *("802.3ad", "balance-tlb", "balance-alb"),
)
HASH_POLICIES = ("layer2", "layer3+4", "layer2+3")
LINK_STATES = ("auto", "enable", "disable")
"""All three in the kernel's order."""
MAC_ADDRESS = re.compile(r"(?i)[0-9a-f][02468ace](:[0-9a-f]{2}){5}")
GUID_ARGUMENT = "infinibandGUID"
"""A key of `runtimeConfig`."""
_Megabits = Annotated[int, Meta(ge=0, lt=2**31)]


class Settings(msgspec.Struct, frozen=True, rename="camel"):
    mtu: Annotated[int, Meta(ge=0, le=65535)] = 0
    # sriov, and a bond of VFs
    mac: str = ""
    vlan: Annotated[int, Meta(ge=0, le=4094)] = 0
    trust: bool | Literal["on", "off"] | None = None
    spoofchk: bool | Literal["on", "off"] | None = None
    vlan_qos: Annotated[int, Meta(ge=0, le=7)] = msgspec.field(default=0, name="vlanQoS")
    vlan_proto: Literal["802.1q", "802.1ad"] = "802.1q"
    min_tx_rate: _Megabits = msgspec.field(default=0, name="min_tx_rate")
    max_tx_rate: _Megabits = msgspec.field(default=0, name="max_tx_rate")
    link_state: Literal["auto", "enable", "disable"] = msgspec.field(
        default="auto", name="link_state"
    )
    # sriov on InfiniBand
    guid: str = ""
    rdma_isolation: bool = False
    # ipoib
    pkey: int | str | None = None
    # bond
    mode: str = "active-backup"
    miimon: Annotated[int, Meta(ge=1, le=60000)] = 100
    xmit_hash_policy: Literal["layer2", "layer3+4", "layer2+3"] = "layer2"
    fail_over_mac: Literal[0, 1, 2] = 1
    # vxlan
    id: int = 0
    remote: str = ""
    port: int = 4789

    def __post_init__(self) -> None:
        if self.mode not in BOND_MODES:
            raise ValueError(f"mode: expected one of {', '.join(BOND_MODES)}")
        if self.mac and not MAC_ADDRESS.fullmatch(self.mac):
            raise ValueError("mac: expected a unicast address such as 02:00:00:00:00:01")
        if 0 < self.max_tx_rate < self.min_tx_rate:
            raise ValueError("min_tx_rate: is more than max_tx_rate; both are in Mbit/s")
        if self.pkey is not None:
            link_types.parse_pkey(self.pkey)


def of(chain: Chain, runtime_config: Json, *, source: str = "config") -> Settings:
    mac = chain.request(chain.main, runtime_config, None).get("runtimeConfig", {}).get("mac")
    keys = chain.main | ({"mac": mac} if mac else {})
    return convert(
        keys | {"guid": guid_of(chain, runtime_config, source=source)},
        Settings,
        source=f"{source}.plugins[0]",
    )


def guid_of(chain: Chain, runtime_config: Json, *, source: str = "config") -> str:
    """The one that the config or the pod asks for; empty if neither does."""
    given = (chain.main.get("guid"), runtime_config.get(GUID_ARGUMENT))
    try:
        guids = {link_types.parse_guid(guid) for guid in given if guid not in (None, "")}
    except ValueError as error:
        raise Invalid(f"{source}: {error}") from None
    if len(guids) > 1:
        raise Invalid(f"{source}: sets `guid` already; leave {GUID_ARGUMENT} out")
    return "".join(guids)


class _Static(msgspec.Struct, forbid_unknown_fields=True):
    address: str
    gateway: str = ""


class _Range(msgspec.Struct, rename="camel"):
    subnet: str = ""
    range_start: str = ""
    range_end: str = ""
    gateway: str = ""

    def span(self) -> Span:
        whole = spans.parse(self.subnet)
        first = self.range_start or whole.address(whole.first)
        return spans.parse(f"{first}-{self.range_end or whole.address(whole.last)}")


class _StrictRange(_Range, forbid_unknown_fields=True):
    pass


class _Ipam(_Range):
    addresses: tuple[_Static, ...] = ()
    ranges: tuple[tuple[_StrictRange, ...], ...] = ()


def addresses_asked(plugins: list[Json], runtime_config: Json, *, source: str) -> dict[Span, str]:
    """The addresses that a config picks for itself, each with the key that does so."""
    asked: dict[Span, str] = {}
    where = f"{source}: runtimeConfig.ips"
    ips = convert(runtime_config.get("ips", ()), tuple[str, ...], source=where)
    texts = [(ip, where) for ip in ips]
    for number, plugin in enumerate(plugins):
        where = f"{source}: config.plugins[{number}].ipam"
        if plugin.get("ipam", {}).get("type") in ("static", "host-local"):
            ipam = convert(plugin["ipam"], _Ipam, source=where)
            texts += [(static.address, f"{where}.addresses") for static in ipam.addresses]
            ranges = [
                ip_range
                for group in ((ipam,), *ipam.ranges)
                for ip_range in group
                if ip_range.subnet
            ]
            try:
                asked |= {ip_range.span(): where for ip_range in ranges}
            except Invalid as error:
                raise Invalid(f"{where}: {error}") from error
    for text, where in texts:
        try:
            asked[spans.parse(text.partition("/")[0])] = where
        except Invalid:
            raise Invalid(f"{where}: {text[:64]!r} is not an address such as 10.0.0.5/24") from None
    return asked
