"""Which NICs are offered, and how each is shared."""

from collections import Counter
from collections.abc import Iterable, Mapping

from msgspec import Struct
from msgspec.structs import replace

from cni.config import MIN_BANDWIDTH, Config, Match, Network, NicRule, Sriov
from cni.discovery import functions, resources
from cni.links import HostLinks, Link
from cni.plan import Attachment, Terms
from cni.sriov_resources import capacity_name
from dra.claim import Allocation
from dra.device import Withheld

_STAYING = ("bond", "bridge", "team")
PARENT_ATTACHMENTS = 256
"""For a network's parent whose rule has no `best-effort`."""


class Holding(Struct, frozen=True):
    """What the claims on one NIC pin down."""

    link: Link
    terms: Terms
    moved: bool
    vfs: frozenset[str]
    """Their PCI addresses."""
    resources: Mapping[str, int] = {}
    """How many of them the scheduler counts under each resource's capacity."""


class Nic(Struct, frozen=True):
    link: Link
    terms: Terms
    rule: NicRule
    vfs: tuple[Link, ...] = ()
    """Those that are on the host, and that neither the host nor a claim uses."""
    vf_count: int = 0
    unhealthy: str = ""
    resource_of: Mapping[Link, str] = {}
    """The device plugin's resource, of each of `vfs` that has one."""
    resources: Mapping[str, int] = {}
    """By the name of each resource's capacity, its functions that are free or counted."""

    @property
    def aliases(self) -> frozenset[str]:
        """What a device plugin may call it or a part of it."""
        vfs = self.link.hardware.vfs if self.link.hardware else ()
        return frozenset(filter(None, (self.link.topology.pci_address, *vfs)))


def holdings(attachments: Iterable[Attachment]) -> dict[str, Holding]:
    found: dict[str, Holding] = {}
    for attachment in attachments:
        for port in attachment.ports:
            if not port.terms:
                continue
            device = port.link.id
            if device not in found:
                moved = attachment.moves and not port.vf
                found[device] = Holding(port.link, port.terms, moved, frozenset())
            if port.vf:
                found[device] = replace(
                    found[device],
                    vfs=found[device].vfs | {port.vf.topology.pci_address or port.vf.id},
                )
        for allocation in attachment.allocations:
            if (holding := found.get(allocation.device)) and (
                name := resource_capacity(allocation)
            ):
                counted = Counter(holding.resources) + Counter([name])
                found[allocation.device] = replace(holding, resources=counted)
    return found


def resource_capacity(allocation: Allocation) -> str:
    """The resource under which it is counted, if any. Only such capacities have a domain."""
    for name, amount in allocation.consumed.items():
        if amount and "/" in name:
            return name
    return ""


def rule_for(link: Link, config: Config) -> NicRule | None:
    if not config.nics:
        return NicRule() if link.hardware else None
    return next((rule for rule in config.nics if link.fits(rule.match)), None)


def parent_of(network: Network, host_links: HostLinks) -> Link | None:
    """The first by name. It may be the uplink only where the network singles that out."""
    match = network.parent_match
    usable = (
        link
        for link in host_links.links
        if match and link.fits(match) and (not _kept_for_host(link) or link.is_named_by(match))
    )
    return next(
        (link for link in usable if link.has_netdev and not (link.is_vf or link.is_ours)), None
    )


def choose(
    host_links: HostLinks,
    config: Config,
    held: Mapping[str, Holding],
    faults: Mapping[str, str],
    carried: Mapping[str, str],
) -> tuple[dict[str, Nic], list[Withheld]]:
    """`faults` has what is wrong with NICs inside pods, and `carried` each parent's network."""
    nics: dict[str, Nic] = {}
    reasons: dict[str, tuple[Link, str]] = {}
    ruled: dict[str, tuple[Link, NicRule]] = {}
    only_resources = set()
    for link in host_links.links:
        rule = rule_for(link, config)
        undecided = config.sriov_device_plugin and not (rule and (rule.sriov or rule.withhold))
        in_pods = link.id in held and held[link.id].vfs
        if undecided and (in_pods or resources.selects_from(link, host_links, config)):
            rule = _rule_of_resources(link, rule or NicRule())
            only_resources.add(link.id)
        if link.is_ours or link.is_vf or not (rule or link.hardware):
            continue
        if link.id in ruled:
            reasons[link.name] = link, f"it is the same port as {ruled[link.id][0].name}"
        elif reason := _objection(link, rule):
            reasons[link.id] = link, reason
        elif rule:
            ruled[link.id] = link, rule
    held_vfs = {vf for holding in held.values() for vf in holding.vfs}
    free = functions.free(
        host_links, [link for link, rule in ruled.values() if rule.sriov], held_vfs
    )
    for device, (link, rule) in ruled.items():
        holding, vfs = held.get(device), free.get(device, [])
        named = resources.served(vfs, link, config)
        mixed = device in only_resources or bool(named or (holding and holding.resources))
        terms = _terms(link, rule, carried.get(device), holding, mixed=mixed)
        nic = Nic(link, terms, rule, unhealthy=link.fault)
        if terms.type == "sriov":
            nic = _with_functions(
                nic, list(named) if device in only_resources else vfs, named, holding
            )
        if nic.terms.type == "sriov" and not nic.vf_count:
            reasons[device] = link, "it has no free virtual function yet"
        else:
            nics[device] = nic
    for device, holding in held.items():
        _, reason = reasons.pop(device, (None, "it is gone from the host"))
        if holding.moved or device not in nics:
            fault = faults.get(device, "") if holding.moved else reason
            fault = fault or (
                "it is gone from the PCI bus" if host_links.lacks(holding.link) else ""
            )
            nic = Nic(holding.link, holding.terms, NicRule(), unhealthy=fault)
            nics[device] = _with_functions(nic, [], {}, holding)
    withheld = [Withheld(link.name, "nic", why, link.topology) for link, why in reasons.values()]
    return nics, withheld + _withheld_vfs(host_links, nics)


def _kept_for_host(link: Link) -> str:
    """Why it is used only where the config singles it out."""
    if link.leads_to_the_bmc and not link.host_use:
        return "it is a USB gadget, as a BMC's link to its host is; a rule must give its exact name"
    return link.host_use


def _objection(link: Link, rule: NicRule | None) -> str:
    if (reason := _kept_for_host(link)) and not (rule and link.is_named_by(rule.match)):
        return reason
    if not rule:
        return "no rule under `nics` matches it"
    if rule.withhold:
        return "its rule withholds it"
    if link.is_bare:
        return _objection_to_bare(link, rule)
    if rule.sriov and not (link.hardware and link.hardware.possible_vfs):
        return "its rule asks for SR-IOV, which it cannot do"
    if rule.reserve and not rule.bandwidth:
        if not link.speed:
            return link.fault or "its speed is unknown, so its rule needs `bandwidth` too"
        if link.speed - rule.reserve < MIN_BANDWIDTH:
            return "the host's reserve leaves nothing of its speed"
    return ""


def _objection_to_bare(link: Link, rule: NicRule) -> str:
    """A port with no IP interface serves a pod only as a whole RDMA device."""
    if rule.sriov:
        return (
            "its functions get their GUIDs through its IPoIB link, and it has none; load ib_ipoib"
        )
    if pinned := _pinned(link, rule, None):
        return f"it has no IP interface, so a pod can only have all of it, but {pinned}"
    return link.rdma_port.obstacle if link.rdma_port else ""


def _rule_of_resources(link: Link, rule: NicRule) -> NicRule:
    """It offers the functions that the device plugin did, even if the host uses the NIC."""
    count = len(link.hardware.vfs) if link.hardware else 0
    return replace(rule, match=Match(name=link.name), sriov=Sriov(vfs=count))


def _terms(
    link: Link, rule: NicRule, network: str | None, holding: Holding | None, *, mixed: bool
) -> Terms:
    """The pods of a network, and those of a resource, need not ask for a share."""
    speed = None if link.is_bare else rule.bandwidth or link.speed
    terms = Terms(
        type="sriov" if rule.sriov else "nic",
        bandwidth=speed - (rule.reserve or 0) if speed and not rule.best_effort else None,
        attachments=rule.best_effort or (PARENT_ATTACHMENTS if network or mixed else None),
        pinned=_pinned(link, rule, network),
    )
    if holding and (holding.terms.mode != terms.mode or not speed):
        return replace(holding.terms, pinned=holding.terms.pinned or link.host_use)
    return terms


def _with_functions(
    nic: Nic, free: list[Link], named: Mapping[Link, str], holding: Holding | None
) -> Nic:
    in_use = len(holding.vfs) if holding else 0
    free = sorted(free, key=lambda vf: vf not in named)
    free = free[: max(nic.rule.sriov.vfs - in_use, 0) if nic.rule.sriov else 0]
    resource_of = {vf: named[vf] for vf in free if vf in named}
    counts = Counter(holding.resources if holding else {})
    counts.update(map(capacity_name, resource_of.values()))
    return replace(
        nic, vfs=tuple(free), vf_count=len(free) + in_use, resource_of=resource_of, resources=counts
    )


def _pinned(link: Link, rule: NicRule, network: str | None) -> str:
    reasons = {
        link.host_use: bool(link.host_use),
        f"it is a {link.kind}, which can be a parent but cannot move": link.kind in _STAYING,
        f"it carries the network {network}": bool(network),
        "it has virtual functions": bool(link.hardware and link.hardware.vfs),
        "the host has a reserve on it": bool(rule.reserve),
        "it is best-effort, so no claim holds all of it": bool(rule.best_effort),
        "its rule says that it is not movable": not rule.movable,
    }
    return next((reason for reason, applies in reasons.items() if applies), "")


def _withheld_vfs(host_links: HostLinks, nics: Mapping[str, Nic]) -> list[Withheld]:
    served = {nic.link.topology.pci_address for nic in nics.values() if nic.terms.type == "sriov"}
    unruled = "it is a virtual function; give its NIC a rule with `sriov`"
    return [
        Withheld(link.name, "sriov", functions.obstacle(link) or unruled, link.topology)
        for link in host_links.links
        if link.hardware and link.hardware.pf
        if functions.obstacle(link) or link.hardware.pf not in served
    ]
