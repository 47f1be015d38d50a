"""Which interfaces does a claim ask for, and may it? This needs no node and no cluster."""

from collections import Counter
from collections.abc import Sequence

from msgspec import Struct
from msgspec.structs import replace

from cni import chain as chains
from cni.addresses.spans import Span
from cni.chain import BUILT_IN, Chain, Json
from cni.claims import allowlist, parameters, settings
from cni.claims.parameters import Layer
from cni.config import Config, Network
from cni.selection import Selection
from dra.base.errors import Invalid
from dra.claim import Allocation, Claim

MAX_INTERFACES = 32
_ONE_EACH = {"addresses": "interface with one address of each family", "vfs": "virtual function"}


class InterfaceRequest(Struct, frozen=True):
    source: str
    """How an error names it."""
    allocations: tuple[Allocation, ...]
    if_name: str
    """Empty where the agent is to choose."""
    chain: Chain | None
    """None where it is a network's, and the agent's config was not given."""
    runtime_config: Json
    network: Network | None
    addresses_asked: dict[Span, str]
    """By the claim's author, each with the key that does so."""
    own_keys: frozenset[str]
    """The plugins' keys that only the claim's author has set."""
    selection: Selection
    nccl: bool = False

    def of(self, *types: str) -> list[Allocation]:
        return [allocation for allocation in self.allocations if allocation.type in types]


def validate(claim: Claim, config: Config | None = None) -> tuple[InterfaceRequest, ...]:
    """The claim's interfaces, or Invalid naming the key at fault.

    Only each allocation's request and type matter, so a claim that is not yet allocated can be
    checked with made-up ones. Without the agent's `config`, networks are taken on trust.
    """
    for allocation in claim.allocations:
        for name, thing in _ONE_EACH.items():
            if (amount := allocation.consumed.get(name, 1)) > 1:
                raise Invalid(
                    f"claim {claim}, request {allocation.request}: asks for {name}: {amount}, but "
                    f"a request gives one {thing}; drop the amount, and write a request for each"
                )
    groups = _group(claim)
    if len(groups) > MAX_INTERFACES:
        raise Invalid(
            f"claim {claim}: asks for more than the limit of {MAX_INTERFACES} interfaces; "
            "split it into several claims"
        )
    interfaces = tuple(_interface(claim, members, own, config) for members, own in groups)
    for name, count in Counter(interface.if_name for interface in interfaces).items():
        if name and count > 1:
            raise Invalid(
                f"claim {claim}: ifName: {count} interfaces are named {name}; "
                "give each its own name"
            )
    return interfaces


def _group(claim: Claim) -> list[tuple[list[Allocation], object]]:
    """Each interface's allocations, with the claim's own parameters for it."""
    groups: list[tuple[list[Allocation], object]] = []
    left = list(claim.allocations)
    for number, entry in enumerate(claim.configs):
        # The scheduler copies an entry into the allocation once for each request that it names.
        if entry.trusted or entry in claim.configs[:number]:
            continue
        members = [allocation for allocation in claim.allocations if entry.covers(allocation)]
        for member in members:
            if member not in left:
                raise Invalid(
                    f"claim {claim}: two config entries cover the request {member.request}; "
                    "one entry is one interface, so give each its own `requests`"
                )
            left.remove(member)
        if members:
            groups.append((members, entry.parameters or {}))
    # With only one config among the rest, there is no doubt which interface they belong to.
    configured = [
        allocation
        for allocation in left
        if allocation.type == "network" or claim.configs_for(allocation)
    ]
    if len(configured) == 1:
        return [*groups, (left, None)]
    return [*groups, *(([allocation], None) for allocation in left)]


def _interface(
    claim: Claim, members: Sequence[Allocation], own: object, config: Config | None
) -> InterfaceRequest:
    requests = "+".join(dict.fromkeys(member.request for member in members))
    source = f"claim {claim}, request {requests}"
    network = _network(members, config, source)
    layer = Layer(config=_config_of(network)) if network else Layer()
    if network and network.of_tenant:
        where = f"{source}: the network {network.name}"
        _check_unpooled(settings.addresses_asked(layer.plugins, {}, source=where), config)
    for entry in claim.configs:
        if entry.trusted and any(map(entry.covers, members)):
            where = f"the DeviceClass of {source}"
            above = parameters.parse(entry.parameters, source=where)
            layer = parameters.merge(layer, above, source=where)
    asked: dict[Span, str] = {}
    own_keys = frozenset[str]()
    # host-local keeps its leases by name, so all who share a config must share its name too.
    if any(map(chains.ipam_of, layer.plugins)):
        layer = replace(layer, config={"name": "drayard"} | layer.config)
    if own is not None:
        mine = parameters.parse(own, source=source)
        allowlist.check(mine, config.cni.allow if config else {}, source=source)
        asked = settings.addresses_asked(mine.plugins, mine.runtime_config, source=source)
        _check_addresses(mine, asked, network, config, source)
        own_keys = own_keys.union(*mine.plugins).difference(*layer.plugins[:1])
        layer = parameters.merge(layer, _scoped(mine, layer, claim.namespace), source=source)
    chain = None
    if config or not any(member.type == "network" for member in members):
        if not layer.plugins:
            raise Invalid(
                f"{source}: has no CNI config; name the request in a config entry whose "
                "parameters have `config`, or claim a network"
            )
        name = f"{claim.namespace}_default"
        chain = chains.parse(layer.config, source=f"{source}: config", default_name=name)
    interface = InterfaceRequest(
        source,
        tuple(members),
        layer.if_name,
        chain,
        layer.runtime_config,
        network,
        asked,
        own_keys,
        layer.selection,
        layer.nccl,
    )
    if chain:
        _check_chain(interface, chain)
        _check_requests(interface, chain.kind)
    return interface


def _network(members: Sequence[Allocation], config: Config | None, source: str) -> Network | None:
    names = [member.device for member in members if member.type == "network"]
    if len(names) > 1:
        raise Invalid(f"{source}: one interface joins one network; write an entry for each")
    if not names or not config:
        return None
    if not (network := config.network(names[0])):
        raise Invalid(
            f"{source}: no network {names[0]} is in force; "
            "create a Network, add it under `networks` in the agent's config, or claim another"
        )
    return network


def _config_of(network: Network) -> Json:
    whole = chains.as_list(network.config, source=network.name)
    return whole | {"name": network.chain.name, "plugins": list(network.chain.plugins)}


def _scoped(mine: Layer, trusted: Layer, namespace: str) -> Layer:
    """A name is a folder to host-local, so a claim's must not reach that of another network."""
    name = mine.config.get("name")
    if not name or "name" in trusted.config:
        return mine
    return replace(mine, config=mine.config | {"name": f"{namespace}_{name}"})


def _check_addresses(
    mine: Layer, asked: dict[Span, str], network: Network | None, config: Config | None, source: str
) -> None:
    if network and network.pool and "ips" in mine.runtime_config:
        where = f"{source}: runtimeConfig.ips"
        network.pool.pins(mine.runtime_config["ips"], source=where)
        asked = {span: key for span, key in asked.items() if key != where}
    _check_unpooled(asked, config)


def _check_unpooled(asked: dict[Span, str], config: Config | None) -> None:
    for pooled, name in config.pooled() if config and asked else ():
        for span, where in asked.items():
            if span.overlaps(pooled):
                raise Invalid(
                    f"{where}: {span} overlaps the pool of the network {name}; "
                    "claim that network, so that the address is counted"
                )


def _check_chain(interface: InterfaceRequest, chain: Chain) -> None:
    if interface.nccl and (chain.kind == "vfio" or not interface.selection.attach):
        raise Invalid(
            f"{interface.source}: nccl: the pod gets no interface and no RDMA device here that "
            "NCCL could use; drop nccl"
        )
    where = f"{interface.source}: config.plugins"
    if chain.kind in allowlist.CHAINED_PLUGINS:
        raise Invalid(f"{where}[0].type: {chain.kind} makes no interface; put it after macvlan")
    for number, plugin in enumerate(chain.plugins[1:], start=1):
        if plugin["type"] in allowlist.MAIN_PLUGINS:
            raise Invalid(
                f"{where}[{number}].type: {chain.kind} has made the interface already; "
                f"give {plugin['type']} a request and a config entry of its own"
            )
    on_parent = interface.network and interface.network.parent
    if on_parent and chain.main.get("mode") == "passthru" and "mode" in interface.own_keys:
        raise Invalid(f"{where}[0].mode: passthru takes the network's parent; claim a whole NIC")
    if chain.kind == "vlan" and not chains.ipam_of(chain.main):
        raise Invalid(f"{where}[0].ipam: the vlan plugin needs one; add it")
    needs_a_link = interface.if_name or chain.plugins[1:] or chains.ipam_of(chain.main)
    if chain.kind == "rdma-device" and (needs_a_link or "mtu" in chain.main):
        raise Invalid(
            f"{where}[0].type: rdma-device makes no interface; drop ifName, mtu, ipam and further "
            "plugins, or use host-device or sriov"
        )
    if chain.kind == "vfio":
        from cni.claims import vfio

        arguments = chain, interface.runtime_config, interface.selection
        vfio.check(*arguments, whole=bool(interface.of("nic")), source=interface.source)
    if chain.kind in BUILT_IN:
        settings.of(chain, interface.runtime_config, source=f"{interface.source}: config")


def _check_requests(interface: InterfaceRequest, kind: str) -> None:
    """The plugin must use all that was allocated for it, and must need nothing more."""
    network = interface.network
    # A NIC beside a network that has a parent is a share of that parent.
    nics = max(len(interface.of("nic")), bool(network and network.parent))
    vfs, vxlans = len(interface.of("sriov")), len(interface.of("vxlan"))
    vlans = len(interface.of("vlan"))
    tags = vlans + bool(network and network.vlan)
    match kind:
        case "vlan":
            fits, needs = (nics, vfs, vlans, vxlans) == (1, 0, 1, 0), "one NIC and one VLAN id"
        case "vxlan":
            fits, needs = (nics, vfs, vlans, vxlans) == (1, 0, 0, 1), "one NIC and one VXLAN id"
        case "sriov":
            fits = (nics, vfs, vxlans) == (0, 1, 0) and tags <= 1
            needs = "one SR-IOV device, and perhaps a VLAN id"
        case "rdma-device":
            fits, needs = (nics + vfs, tags, vxlans) == (1, 0, 0), "one NIC or one SR-IOV device"
        case "vfio":
            fits = (nics + vfs, vxlans) == (1, 0) and tags <= vfs
            needs = "one NIC, or one SR-IOV device and perhaps a VLAN id"
        case "bond":
            fits = not vxlans and (nics > 1 if not vfs + tags else vfs > 1 > nics and tags <= 1)
            needs = "two NICs or more, or two SR-IOV devices or more and perhaps a VLAN id"
        case _ if kind in allowlist.MAIN_PLUGINS or not network or network.vlan:
            fits, needs = (nics, vfs, vlans, vxlans) == (1, 0, 0, 0), "one NIC and nothing else"
        case _:
            fits, needs = nics <= 1 and not vfs + vlans + vxlans, "one NIC at most"
    if not fits and network and len(interface.allocations) == 1 and not network.parent:
        raise Invalid(
            f"{interface.source}: the network {network.name} has no parent, and its {kind} needs "
            f"{needs.removesuffix(' and nothing else')}; request that beside the network"
        )
    if not fits:
        held = [f"{allocation.request} ({allocation.type})" for allocation in interface.allocations]
        held += [f"the parent of {network.name}"] if network and network.parent else []
        raise Invalid(
            f"{interface.source}: {kind} needs {needs}, and has {', '.join(held)}; "
            "list exactly those in the config entry's `requests`"
        )
