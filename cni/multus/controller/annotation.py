"""The annotation by which a pod selects its networks, in both of its spellings.

Section 4 of the Network Plumbing Working Group's specification defines it.
"""

import re
from collections import Counter
from ipaddress import ip_interface
from typing import Any

import msgspec
from msgspec.structs import replace

from cni import link_types
from cni.chain import Json
from cni.selection import Bandwidth
from dra.base import schema
from dra.base.errors import Invalid
from dra.kube import syntax

NETWORKS = "k8s.v1.cni.cncf.io/networks"
DEFAULT_NETWORK = "v1.multus-cni.io/default-network"
MAX_BYTES = 64 << 10
MAX_ELEMENTS = 32

_REFERENCE = re.compile(r"(?:(?P<namespace>[^/@]*)/)?(?P<name>[^/@]*)(?:@(?P<interface>[^/@]*))?")
_UNSUPPORTED = {
    "portmappings": "no host port is forwarded to a second interface; drop the key",
    "deviceid": "the scheduler chooses the device; give the definition a resourceName",
    "ipam-claim-reference": "IPAMClaims are not supported; pin the address with `ips`",
}


class Element(msgspec.Struct, frozen=True, rename="kebab", forbid_unknown_fields=True):
    """One entry, which stands for one interface."""

    name: str
    namespace: str = ""
    interface: str = ""
    ips: tuple[str, ...] = ()
    mac: str = ""
    infiniband_guid: str = ""
    bandwidth: Bandwidth | None = None
    default_route: tuple[str, ...] | None = None
    cni_args: Json = {}

    @property
    def definition(self) -> str:
        return f"{self.namespace}/{self.name}"


def parse(text: str, namespace: str) -> tuple[Element, ...]:
    """Each element has its namespace and the name of its interface, also where `text` has none."""
    entries = _entries(text)
    if len(entries) > MAX_ELEMENTS:
        raise Invalid(f"{NETWORKS}: selects more than the limit of {MAX_ELEMENTS} networks")
    elements = tuple(_element(entry, number, namespace) for number, entry in enumerate(entries))
    for name, count in Counter(element.interface for element in elements).items():
        if count > 1:
            raise Invalid(
                f"{NETWORKS}: {count} interfaces are named {name[:64]}; give each its own name "
                "(one with no name is called after its position, as net1 is)"
            )
    if sum(element.default_route is not None for element in elements) > 1:
        raise Invalid(f"{NETWORKS}: several entries have a default-route; keep one")
    return elements


def extend(text: str, more: str) -> str:
    """One annotation with the entries of `text`, and then those that only `more` has."""
    if not (entries := _entries(text)):
        return more
    added = [entry for entry in _entries(more) if entry not in entries]
    return msgspec.json.encode(entries + added).decode() if added else text


def _entries(text: str) -> list[Json]:
    if len(text) > MAX_BYTES:
        raise Invalid(f"{NETWORKS}: is larger than the limit of {MAX_BYTES} bytes")
    return _json_list(text) if re.search(r'[\[{"]', text) else _comma_list(text)


def _comma_list(text: str) -> list[Json]:
    entries = []
    for item in text.split(",") if text.strip() else ():
        if not (match := _REFERENCE.fullmatch(item)):
            raise Invalid(
                f"{NETWORKS}: cannot read {item.strip()[:64]!r}; write [NAMESPACE/]NAME[@INTERFACE]"
            )
        entries.append({key: part.strip() for key, part in match.groupdict("").items()})
    return entries


def _json_list(text: str) -> list[Json]:
    try:
        return msgspec.json.decode(text.removeprefix("\ufeff"), type=list[dict[str, Any]])
    except (msgspec.DecodeError, RecursionError, UnicodeError) as error:
        raise Invalid(
            f'{NETWORKS}: expected a JSON list such as [{{"name": "storage"}}], or names joined '
            f"by commas: {error}"
        ) from None


def _element(entry: Json, number: int, namespace: str) -> Element:
    where = f"{NETWORKS}[{number}]"
    # Multus is written in Go, which takes a key in any letter case, and null for no value.
    keys = {key.lower(): value for key, value in entry.items() if value is not None}
    if earlier_spelling := keys.pop("interfacerequest", None):
        keys["interface"] = keys.get("interface") or earlier_spelling
    for key, cure in _UNSUPPORTED.items():
        if keys.pop(key, None):
            raise Invalid(f"{where}.{next(k for k in entry if k.lower() == key)}: {cure}")
    element = schema.convert(keys, Element, source=where)
    if fault := syntax.subdomain(element.name):
        raise Invalid(f"{where}.name: {fault}")
    if element.namespace and (fault := syntax.name(element.namespace)):
        raise Invalid(f"{where}.namespace: {fault}")
    for ip in element.ips:
        try:
            ip_interface(ip)
        except ValueError:
            raise Invalid(
                f"{where}.ips: {ip[:64]!r} is not an address such as 10.0.0.5/24"
            ) from None
    return replace(
        element,
        namespace=element.namespace or namespace,
        interface=element.interface or f"net{number + 1}",
        mac=element.mac and _mac(element.mac, where),
        infiniband_guid=element.infiniband_guid and _guid(element.infiniband_guid, where),
    )


def _guid(text: str, where: str) -> str:
    try:
        return link_types.parse_guid(text)
    except ValueError as error:
        raise Invalid(f"{where}.infiniband-guid: {error}") from None


def _mac(text: str, where: str) -> str:
    """Go also reads `02-00-00-00-00-01` and `0200.0000.0001`."""
    digits = re.sub(r"[-:.]", "", text.lower())
    if not re.fullmatch(r"[0-9a-f][02468ace][0-9a-f]{10}", digits) or not int(digits, 16):
        raise Invalid(
            f"{where}.mac: {text[:64]!r} is not a unicast address such as 02:00:00:00:00:01"
        )
    return bytes.fromhex(digits).hex(":")
