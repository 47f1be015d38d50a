"""In a pod with several interfaces, each answers for its own addresses and carries their traffic.

Left alone, Linux answers ARP for any of its addresses on any link, and picks the way out by the
destination alone. So each interface gets a routing table, and each address three rules:

    32100: from ADDRESS lookup TABLE suppress_prefixlength 0    the interface's own routes
    32101: from ADDRESS lookup main suppress_prefixlength 0     what another link reaches by name
    32102: from ADDRESS lookup TABLE                            the interface's gateway

The main table is not changed. Rules are not removed with their interface: without its routes they
do nothing, and the next attach in that sandbox clears them.
"""

import socket
from collections.abc import Iterator, Sequence
from ipaddress import IPv4Network, IPv6Network, ip_address, ip_interface, ip_network
from pathlib import Path
from typing import Any, NamedTuple

from cni.invoke import result as results
from cni.journal import Interface
from dra.host import netlink, threads
from dra.host.machine import Host

_FAMILIES = {4: socket.AF_INET, 6: socket.AF_INET6}
_EVERYWHERE: dict[int, str] = {socket.AF_INET: "0.0.0.0/0", socket.AF_INET6: "::/0"}
_MAIN_TABLE, _FIRST_TABLE = 254, 10000
_OWN, _NAMED, _GATEWAY, _BOUND = _PRIORITIES = range(32100, 32104)
_UNICAST, _ON_LINK = 1, 4
_ARP = {"arp_ignore": "1", "arp_announce": "2"}


class _Rule(NamedTuple):
    priority: int
    family: int
    table: int
    source: str | None = None
    link: str | None = None


class _Route(NamedTuple):
    table: int
    family: int
    target: str
    link: int
    gateway: str | None


class _Lacks(NamedTuple):
    """What one interface should have, and has not."""

    rules: list[_Rule]
    routes: dict[_Route, dict[str, Any]]
    """Each with its further keys, such as an MTU."""
    sysctls: list[Path]


def chosen(interfaces: Sequence[Interface]) -> list[Interface]:
    """Those of Multus's annotation are left as Multus leaves them, unless they share a subnet."""
    linked = [
        interface
        for interface in interfaces
        if interface.addresses and interface.attachment.if_name in interface.indexes
    ]

    def shares_a_subnet(interface: Interface) -> bool:
        others = [net for other in linked if other is not interface for net in _subnets(other)]
        return any(own.overlaps(other) for own in _subnets(interface) for other in others)

    return [
        interface
        for interface in (linked if len(linked) > 1 else ())
        if not interface.attachment.chain.reroutes
        and (not interface.attachment.selection.name or shares_a_subnet(interface))
    ]


async def apply(host: Host, netns: str, interfaces: Sequence[Interface]) -> None:
    """`interfaces` are all of the pod's. It can be repeated."""
    if not (routed := chosen(interfaces)):
        return

    def make(session: netlink.Session) -> None:
        pod = _Namespace()
        wanted = {rule for interface in routed for rule in pod.rules_for(interface)}
        for rule in pod.rules - wanted:
            session.rule("del", **_keys(rule))
        for lacks in map(pod.lacks, routed):
            for path in lacks.sysctls:
                path.write_text(_ARP[path.name])
            # A gateway must be within reach before a route can name it.
            for route in sorted(lacks.routes, key=lambda route: route.gateway is not None):
                keys = {"gateway": route.gateway, **lacks.routes[route]}
                more = {key: value for key, value in keys.items() if value}
                place = {"table": route.table, "family": route.family, "oif": route.link}
                session.route("append", dst=route.target, **place, **more)
            for rule in lacks.rules:
                session.rule("add", **_keys(rule))

    await netlink.change(host, "source-routing", make, netns=netns)


async def faults(host: Host, netns: str, interfaces: Sequence[Interface]) -> list[str]:
    routed = chosen(interfaces)

    def look() -> Iterator[str]:
        pod = _Namespace()
        for interface in routed:
            name, lacks = interface.attachment.if_name, pod.lacks(interface)
            yield from (f"{name} lacks its routing rule {rule.priority}" for rule in lacks.rules)
            for route in lacks.routes:
                yield f"{name} lacks the route to {route.target} in its table {route.table}"
            yield from (f"{name} has {path.name} off" for path in lacks.sysctls)

    return await threads.call(lambda: list(look()), netns=host.path(netns)) if routed else []


class _Namespace:
    """One look at this thread's network namespace. It blocks."""

    def __init__(self) -> None:
        self._names = dict(socket.if_nameindex())
        self._routes = dict(_routes())
        self.rules = set(_rules())

    def rules_for(self, interface: Interface) -> Iterator[_Rule]:
        if not (name := self._names.get(_index(interface))):
            return
        table = _FIRST_TABLE + _index(interface)
        for address in interface.addresses:
            family = _FAMILIES[ip_address(address).version]
            yield _Rule(_OWN, family, table, address)
            yield _Rule(_NAMED, family, _MAIN_TABLE, address)
            yield _Rule(_GATEWAY, family, table, address)
            yield _Rule(_BOUND, family, table, link=name)  # for SO_BINDTODEVICE, and RoCE

    def lacks(self, interface: Interface) -> _Lacks:
        if not (name := self._names.get(_index(interface))):
            return _Lacks([], {}, [])
        rules = dict.fromkeys(self.rules_for(interface))
        # A tuning plugin has the last word.
        plugins = interface.attachment.chain.plugins
        tuned = {key.rpartition(".")[2] for plugin in plugins for key in plugin.get("sysctl") or ()}
        sysctls = (Path("/proc/sys/net/ipv4/conf", name, key) for key in _ARP if key not in tuned)
        return _Lacks(
            [rule for rule in rules if rule not in self.rules],
            {route: keys for route, keys in self._table(interface) if route not in self._routes},
            [path for path in sysctls if path.read_text().strip() == "0"],
        )

    def _table(self, interface: Interface) -> Iterator[tuple[_Route, dict[str, Any]]]:
        """The routes that its plugins made, as they made them, and one through its gateway."""
        link, name = _index(interface), interface.attachment.if_name
        table, given = _FIRST_TABLE + link, results.parse(interface.result)
        gateways = {version: given.gateway(name, version) for version in _FAMILIES}
        named = [*(route.dst for route in given.routes or ()), *filter(None, gateways.values())]
        targets = {*_subnets(interface), *(ip_network(text, strict=False) for text in named)}
        own = {
            route._replace(table=table): keys
            for route, keys in self._routes.items()
            if (route.table, route.link) == (_MAIN_TABLE, link)
            and ip_network(route.target) in targets
        }
        yield from own.items()
        for version, family in _FAMILIES.items():
            if gateways[version] and not any(route.target == _EVERYWHERE[family] for route in own):
                gateway = ip_address(gateways[version])
                if any(gateway in ip_network(route.target) for route in own if not route.gateway):
                    yield _Route(table, family, _EVERYWHERE[family], link, str(gateway)), {}


def _routes() -> Iterator[tuple[_Route, dict[str, Any]]]:
    for route in (message.decode() for message in netlink.dump(netlink.GET_ROUTE, _is_unicast)):
        family, address = route["family"], route.get_attr("RTA_DST")
        target = f"{address}/{route['dst_len']}" if address else _EVERYWHERE[family]
        metrics = route.get_attr("RTA_METRICS")
        keys = {
            "scope": route["scope"],
            "flags": route["flags"] & _ON_LINK,
            "priority": route.get_attr("RTA_PRIORITY"),
            "metrics": dict(metrics["attrs"]) if metrics else None,
        }
        for hop in route.get_attr("RTA_MULTIPATH") or (route,):
            link = hop.get_attr("RTA_OIF") if hop is route else hop["oif"]
            gateway = hop.get_attr("RTA_GATEWAY")
            yield _Route(route.get_attr("RTA_TABLE"), family, target, link, gateway), keys


def _is_unicast(message: netlink.Message) -> bool:
    return message.body[0] in _EVERYWHERE and message.body[7] == _UNICAST


def _rules() -> Iterator[_Rule]:
    for rule in (message.decode() for message in netlink.dump(netlink.GET_RULE)):
        if (priority := rule.get_attr("FRA_PRIORITY")) in _PRIORITIES:
            fields = (rule.get_attr(f"FRA_{name}") for name in ("TABLE", "SRC", "OIFNAME"))
            yield _Rule(priority, rule["family"], *fields)


def _keys(rule: _Rule) -> dict[str, Any]:
    keys: dict[str, Any] = {"priority": rule.priority, "family": rule.family, "table": rule.table}
    if rule.source:
        keys |= {"src": rule.source, "src_len": ip_address(rule.source).max_prefixlen}
    if rule.link:
        keys["oifname"] = rule.link
    if rule.priority in (_OWN, _NAMED):
        keys["suppress_prefixlen"] = 0
    return keys


def _index(interface: Interface) -> int:
    return interface.indexes[interface.attachment.if_name]


def _subnets(interface: Interface) -> list[IPv4Network | IPv6Network]:
    addresses = results.parse(interface.result).addresses(interface.attachment.if_name)
    return [ip_interface(address).network for address in addresses]
