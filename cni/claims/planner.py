"""From a claim and this node's offer to a plan. The allocation fills in what is the host's."""

from collections.abc import Iterator, Mapping, Sequence

from cni import link_types
from cni.api import parents
from cni.chain import MOVERS, Chain
from cni.claims import access, conflicts, naming, settings
from cni.claims.validation import InterfaceRequest, validate
from cni.config import Config
from cni.discovery.facts import ids_of_host, ids_of_pods
from cni.discovery.nics import Nic, resource_capacity
from cni.discovery.offer import Offer, ids_of_networks
from cni.links import Link
from cni.plan import Attachment, Plan, Port, Terms, id_of
from cni.sriov_resources import capacity_name
from dra.base import quantity
from dra.base.errors import RECREATE, Invalid, Problem
from dra.claim import Allocation, Claim
from dra.ledger import Record

_ID_KEYS = {"vlan": "vlanId", "vxlan": "id", "sriov": "vlan", "vfio": "vlan", "bond": "vlan"}
_NIC_KEYS = ("master", "device")
_Free = Mapping[str, list[Link]]


def plan(
    claim: Claim, offer: Offer, others: Sequence[Record[Plan]], batch: Sequence[Claim] = ()
) -> Plan:
    """`batch` has the claims that are prepared with it, in their pod's order."""
    config = offer.facts.config
    interfaces = validate(claim, config)
    pods, peers = set(claim.pods), {peer.uid for peer in batch}
    siblings = [
        record
        for record in others
        if record.claim.uid in peers or not pods.isdisjoint(record.claim.pods)
    ]
    names = naming.choose(claim, interfaces, siblings=siblings, batch=batch, config=config)
    free_vfs = {name: list(nic.vfs) for name, nic in offer.nics.items()}
    attachments = tuple(
        _attachment(claim, interface, name, offer, free_vfs)
        for interface, name in zip(interfaces, names, strict=True)
    )
    ports = (port for attachment in attachments for port in attachment.ports)
    if Plan(attachments).through_vfio or any(port.taken.on_vfio for port in ports):
        from cni.claims import vfio

        attachments = tuple(vfio.planned(claim, attachments, offer.facts))
    conflicts.check(Record(claim, Plan(attachments)), others, siblings)
    return Plan(attachments)


def guards(claim: Claim, offer: Offer) -> Iterator[access.Guard]:
    """The closed networks that must admit the claim's namespace before it is planned."""
    config = offer.facts.config
    for interface in validate(claim, config):
        network = interface.network
        claimed = (offer.nics.get(allocation.device) for allocation in interface.of("nic", "sriov"))
        links = [nic.link for nic in claimed if nic]
        links += filter(None, [offer.parents.get(network.name)] if network else [])
        yield from access.guards(
            config,
            network,
            nics={link.name: offer.carried.get(link.id, ()) for link in links},
            resources=[resource_asked(interface, vf, config) for vf in interface.of("sriov")],
        )


def _attachment(
    claim: Claim, interface: InterfaceRequest, if_name: str, offer: Offer, free_vfs: _Free
) -> Attachment:
    chain, network = interface.chain, interface.network
    assert chain  # since `validate` had the config
    ports = [
        _port(claim, interface, allocation, offer, free_vfs)
        for allocation in interface.of("nic", "sriov")
    ]
    if network and network.vlan in ids_of_pods(offer.facts.held, "vlan", uncounted_by=""):
        raise Problem(f"network {network.name}: {offer.obstacles[network.name]}")
    if network and network.parent:
        if not (parent := offer.parents.get(network.name)):
            raise Problem(f"network {network.name}: {offer.obstacles[network.name]}")
        if ports and ports[0].link.id != parent.id:
            raise Invalid(
                f"{interface.source}: holds {ports[0].link.name}, but the parent of the network "
                f"{network.name} is {parent.name}; "
                f"select the NIC with `{parents.selector(network.name)}`"
            )
        ports = ports or [Port(parent, terms=None)]
    if len({port.link.id for port in ports}) < len(ports):
        raise Invalid(
            f"{interface.source}: both members of the bond are on {ports[0].link.name}; add the "
            "constraint `distinctAttribute: cni.dra.networking.x-k8s.io/name`"
        )
    _check_nic_keys(interface, chain, ports)
    _check_addresses(interface, offer)
    on_host = chain.kind not in _ID_KEYS
    pool = network.pool if network else None
    chain = _with_id(interface, chain, offer)
    _check_link_types(interface, chain, ports)
    return Attachment(
        if_name=if_name,
        allocations=interface.allocations,
        chain=chain,
        runtime_config=interface.runtime_config,
        ports=tuple(ports),
        network=network.name if network else "",
        shared_vlan=(network.vlan or 0) if network and on_host else 0,
        pool=None if not pool else "cluster" if pool.cluster_wide else "node",
        selection=interface.selection,
        nccl=interface.nccl,
    )


def _port(
    claim: Claim, interface: InterfaceRequest, allocation: Allocation, offer: Offer, free_vfs: _Free
) -> Port:
    nic = offer.nics.get(allocation.device)
    if not nic or nic.terms.type != allocation.type:
        raise Problem(
            f"{allocation.device}: this node no longer offers it, as `drayard inspect` explains; "
            f"{RECREATE}"
        )
    chain, terms, name = interface.chain, nic.terms, nic.link.name
    assert chain
    if allocation.share_id and not _counted_as(allocation, terms):
        raise Problem(
            f"{name}: the way it is shared changed after the claim was allocated; {RECREATE}"
        )
    share = allocation.consumed.get("bandwidth") or (None if terms.attachments else terms.bandwidth)
    all_of_it = share is not None and share == terms.bandwidth and not terms.attachments
    whole = not allocation.share_id or all_of_it
    if allocation.type == "sriov":
        vf = _take_vf(interface, allocation, nic, offer.facts.config, free_vfs[nic.link.id])
        return _vf_port(interface, chain, nic, share, vf)
    if chain.kind in MOVERS or chain.main.get("mode") == "passthru":
        asks = f"claim {claim} asks for {'passthru' if chain.kind == 'macvlan' else chain.kind}"
        if terms.pinned:
            raise Invalid(
                f"{name}: {asks}, but {terms.pinned}; "
                "claim from the class movable-nic.drayard.io, or use macvlan"
            )
        if not whole:
            part, total = (quantity.rounded(amount or 0) for amount in (share, terms.bandwidth))
            raise Invalid(
                f"{name}: {asks} but holds {part} of {total}; "
                "drop its bandwidth request to get the whole NIC"
            )
        return Port(nic.link, terms, whole=True)
    return Port(nic.link, terms, whole, share)


def _counted_as(allocation: Allocation, terms: Terms) -> bool:
    if terms.attachments and terms.bandwidth:
        return terms.type == "sriov" or "attachments" in allocation.consumed
    return bool(allocation.consumed.get("bandwidth")) == bool(terms.bandwidth)


def _take_vf(
    interface: InterfaceRequest, allocation: Allocation, nic: Nic, config: Config, free: list[Link]
) -> Link:
    """One of the resource that is asked for. With none, one that no resource or network needs."""
    if wanted := resource_asked(interface, allocation, config):
        choices = [vf for vf in free if nic.resource_of.get(vf) == wanted]
    else:
        closed = access.closed_resources(config)
        choices = [vf for vf in free if nic.resource_of.get(vf) not in closed]
        # Those that the operator has bound serve vfio alone, so it takes them first.
        is_vfio = interface.chain is not None and interface.chain.kind == "vfio"
        choices.sort(
            key=lambda vf: (vf.on_vfio and not is_vfio, vf in nic.resource_of, not vf.on_vfio)
        )
    if not choices:
        which = f" of {wanted}" if wanted else " outside closed networks" if free else ""
        raise Problem(
            f"{nic.link.name}: has no free virtual function{which}; see `drayard inspect`"
        )
    free.remove(choices[0])
    return choices[0]


def resource_asked(interface: InterfaceRequest, allocation: Allocation, config: Config) -> str:
    """The device plugin's resource that a function must be of; empty where any will do."""
    network, capacity = interface.network, resource_capacity(allocation)
    of_network = (network.resource_name or "") if network else ""
    if not capacity:
        return of_network
    asked = next((name for name in config.resources if capacity_name(name) == capacity), "")
    if not asked:
        raise Problem(
            f"{interface.source}: the agent's config no longer has {capacity}; {RECREATE}"
        )
    if of_network not in ("", asked):
        raise Invalid(
            f"{interface.source}: asks for a function of {asked}, but its network takes those of "
            f"{of_network}; request the capacity {capacity_name(of_network)}"
        )
    return asked


def _vf_port(
    interface: InterfaceRequest, chain: Chain, nic: Nic, share: int | None, vf: Link
) -> Port:
    assert nic.rule.sriov  # since it has a free function
    keys, rule = settings.of(chain, interface.runtime_config), nic.rule.sriov
    trust = rule.trust if keys.trust is None else keys.trust in (True, "on")
    spoof_check = rule.spoof_check if keys.spoofchk is None else keys.spoofchk in (True, "on")
    guid = link_types.own_guid(nic.link, vf) if nic.link.is_infiniband else ""
    return Port(nic.link, nic.terms, False, share, vf, trust, spoof_check, own_guid=guid)


def _check_link_types(interface: InterfaceRequest, chain: Chain, ports: Sequence[Port]) -> None:
    for port in ports:
        where = f"{interface.source}: {port.link.name}"
        if reason := link_types.mismatch(port.link, chain, of_a_function=bool(port.vf)):
            raise Invalid(f"{where}: {reason}")
        if chain.kind == "rdma-device" and not port.rdma:
            raise Invalid(f"{where}: has no RDMA device to give; select by `rdma`")
        if port.own_guid and "mac" in interface.runtime_config:
            raise Invalid(f"{where}: its functions have a GUID, and no MAC address; drop `mac`")
    takes_one = any(port.own_guid for port in ports)
    if not takes_one and settings.guid_of(chain, interface.runtime_config, source=interface.source):
        raise Invalid(f"{interface.source}: only an InfiniBand function takes a GUID; drop it")


def _check_nic_keys(interface: InterfaceRequest, chain: Chain, ports: Sequence[Port]) -> None:
    names = [port.link.name for port in ports]
    for key in _NIC_KEYS:
        if ports and key in chain.main and chain.main[key] not in names:
            raise Invalid(
                f"{interface.source}: config.plugins[0].{key}: the claim holds {names[0]}, not "
                f"{str(chain.main[key])[:32]}; leave the key out, and the agent fills it in"
            )


def _check_addresses(interface: InterfaceRequest, offer: Offer) -> None:
    for asked, where in interface.addresses_asked.items():
        for address in offer.facts.host_links.addresses:
            if asked.overlaps(address):
                raise Invalid(f"{where}: {address} is the node's own address; choose another")


def _with_id(interface: InterfaceRequest, chain: Chain, offer: Offer) -> Chain:
    if not (key := _ID_KEYS.get(chain.kind)):
        return chain
    config, network = offer.facts.config, interface.network
    held = (network.vlan or 0) if network else 0
    for allocation in interface.of("vlan", "vxlan"):
        held, kind = id_of(allocation.device), allocation.type
        used = ids_of_pods(offer.facts.held, kind, uncounted_by=allocation.pool)
        used |= ids_of_host(offer.facts.host_links, kind) | ids_of_networks(config, kind)
        if held in used:
            raise Problem(f"{allocation.device}: {used[held]}; {RECREATE}")
    if chain.main.get(key, held) != held and (held or key in interface.own_keys):
        raise Invalid(
            f"{interface.source}: config.plugins[0].{key}: the claim does not hold the id "
            f"{str(chain.main[key])[:32]}; claim an id and leave the key out"
        )
    chain = chain.with_main(**{key: held}) if held else chain
    if chain.kind != "vxlan":
        return chain
    home = next((id_range for id_range in config.vxlans if held in id_range.numbers), None)
    if not home:
        raise Problem(f"vxlan-{held}: the agent's config no longer has it; {RECREATE}")
    return chain.with_main(**{"remote": home.remote, "port": home.port} | chain.main)
