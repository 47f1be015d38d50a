"""What a claim may ask of a NIC or a function that it gets through vfio, and so with no link."""

from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from cni.chain import Chain, Json, ipam_of
from cni.claims.settings import MAC_ADDRESS
from cni.discovery import vfio
from cni.discovery.facts import Facts
from cni.discovery.nics import resource_capacity
from cni.plan import Attachment
from cni.selection import Selection
from dra import device_info
from dra.base.errors import Invalid
from dra.claim import Claim
from dra.host.pci import VFIO_DRIVER

_DOMAIN = "drayard.io"
_OF_A_FUNCTION = (
    *("mac", "vlan", "vlanQoS", "vlanProto", "spoofchk", "trust"),
    *("link_state", "min_tx_rate", "max_tx_rate"),
)


def check(
    chain: Chain, runtime_config: Json, selection: Selection, *, whole: bool, source: str
) -> None:
    needs_a_link = {
        f"config.plugins[1]: {chain.plugins[-1]['type']}": len(chain.plugins) > 1,
        "config.plugins[0].ipam: dhcp": ipam_of(chain.main) == "dhcp",
        "runtimeConfig.bandwidth: shaping": "bandwidth" in runtime_config,
        "selection.defaultRoute: a route": selection.default_route is not None,
    }
    for what in filter(needs_a_link.get, needs_a_link):
        raise Invalid(
            f"{source}: {what} needs a link in the pod, and a device that is bound to "
            f"{VFIO_DRIVER} has none; leave it out"
        )
    if "mac" in runtime_config and not MAC_ADDRESS.fullmatch(str(runtime_config["mac"])):
        raise Invalid(
            f"{source}: runtimeConfig.mac: expected a unicast address such as 02:00:00:00:00:01"
        )
    for key in (key for key in _OF_A_FUNCTION if whole and key in chain.main | runtime_config):
        raise Invalid(
            f"{source}: {key}: the host sets this only on a virtual function, and a whole NIC is "
            "its pod's to set up; leave it out"
        )


def planned(claim: Claim, attachments: Sequence[Attachment], facts: Facts) -> Iterator[Attachment]:
    """As under sriov-cni, `sriov` leaves a resource's function with vfio-pci if it is there."""
    attachments = [
        replace(attachment, chain=attachment.chain.with_main(type="vfio"))
        if _is_for_a_resource(attachment, facts) and attachment.ports[0].taken.on_vfio
        else attachment
        for attachment in attachments
    ]
    held = [attachment.address for attachment in attachments if attachment.vfio]
    for attachment in attachments:
        if attachment.vfio:
            yield _named(_checked(claim, attachment, held, facts), facts)
        else:
            _refuse_bound(claim, attachment)
            yield attachment


def _is_for_a_resource(attachment: Attachment, facts: Facts) -> bool:
    is_counted = any(map(resource_capacity, attachment.allocations))
    return attachment.chain.kind == "sriov" and bool(is_counted or _of_network(attachment, facts))


def _of_network(attachment: Attachment, facts: Facts) -> str | None:
    network = facts.config.network(attachment.network)
    return network.resource_name if network else None


def _checked(claim: Claim, attachment: Attachment, held: Sequence[str], facts: Facts) -> Attachment:
    (port,), source = attachment.ports, f"claim {claim}, request {_request(attachment)}"
    arguments = attachment.chain, attachment.runtime_config, attachment.selection
    check(*arguments, whole=not port.vf, source=source)
    if reason := vfio.obstacle(port.link, attachment.address, facts.config, facts.host_links, held):
        what = f"a function of {port.link.name}" if port.vf else port.link.name
        raise Invalid(f"{source}: {what} cannot be bound to {VFIO_DRIVER}: {reason}")
    # Its RDMA device goes with its driver.
    return replace(attachment, ports=(port.with_taken(replace(port.taken, rdma=False)),))


def _named(attachment: Attachment, facts: Facts) -> Attachment:
    """The pod finds the device through a variable, which is named for a resource."""
    resource = (
        attachment.selection.resource_name
        or _of_network(attachment, facts)
        or device_info.resource_for(_DOMAIN, _request(attachment))
    )
    return replace(attachment, selection=replace(attachment.selection, resource_name=resource))


def _refuse_bound(claim: Claim, attachment: Attachment) -> None:
    for port in (port for port in attachment.ports if port.taken.on_vfio):
        raise Invalid(
            f"claim {claim}, request {_request(attachment)}: the operator has bound "
            f"{port.taken.name} to {VFIO_DRIVER}, so it cannot serve {attachment.chain.kind}; "
            "select another device, or use the type vfio"
        )


def _request(attachment: Attachment) -> str:
    own = (
        allocation for allocation in attachment.allocations if allocation.type in ("nic", "sriov")
    )
    return next(own, attachment.allocations[0]).main_request
