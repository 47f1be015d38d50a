"""What the scheduler cannot know, or may have counted before the config changed."""

from collections import Counter
from collections.abc import Iterator, Sequence

from cni.claims import settings
from cni.plan import Plan, Port, Use
from dra.base import quantity
from dra.base.errors import Invalid, Problem
from dra.claim import Claim
from dra.ledger import Record


def check(
    record: Record[Plan], others: Sequence[Record[Plan]], siblings: Sequence[Record[Plan]]
) -> None:
    """Raise if `record` cannot stand beside `others`. `siblings` are those of the same pod."""
    names = Counter(
        name
        for sibling in (record, *siblings)
        for attachment in sibling.state.attachments
        for name in attachment.names
    )
    for name in (name for attachment in record.state.attachments for name in attachment.names):
        if names[name] > 1:
            raise Invalid(f"claim {record.claim}: ifName: the pod already has a {name}; rename one")
    _check_guids(record, others)
    earlier = [(other.claim, use) for other in others for use in other.state.uses]
    for attachment in record.state.attachments:
        for port in attachment.ports:
            use = attachment.use_of(port)
            _check_use(record.claim, port, use, earlier)
            earlier.append((record.claim, use))


def guids_of(plan: Plan) -> Iterator[str]:
    """Of its InfiniBand functions."""
    for attachment in plan.attachments:
        for port in (port for port in attachment.ports if port.own_guid):
            yield settings.guid_of(attachment.chain, attachment.runtime_config) or port.own_guid


def _check_guids(record: Record[Plan], others: Sequence[Record[Plan]]) -> None:
    if not (own := list(guids_of(record.state))):
        return
    holders = {guid: other.claim for other in others for guid in guids_of(other.state)}
    for guid in own:
        if guid in holders:
            raise Problem(
                f"claim {record.claim}: claim {holders[guid]} has the GUID {guid}; choose another"
            )
        holders[guid] = record.claim


def _check_use(claim: Claim, port: Port, use: Use, earlier: Sequence[tuple[Claim, Use]]) -> None:
    link, stacking, promised = port.link, use.stacking, 0
    if stacking and link.master and not use.shared_vlan:
        raise Invalid(
            f"{link.name}: the kernel allows no {stacking} on it, since {link.host_use}; "
            "make that the parent instead"
        )
    for holder, other in earlier:
        if other.nic != use.nic:
            continue
        if use.whole or other.whole or use.guaranteed != other.guaranteed:
            raise Problem(
                f"{link.name}: claim {holder} uses it in a way that leaves no room for "
                f"claim {claim}, which gets it once that claim's pod is gone"
            )
        same_parent = use.shared_vlan == other.shared_vlan
        if same_parent and stacking and other.stacking not in ("", stacking):
            raise Problem(
                f"{link.name}: claim {claim} asks for {stacking}, but claim {holder} has "
                f"{other.stacking} on it, and the kernel cannot mix the two on one parent; "
                "use the same kind, or select another NIC"
            )
        promised += other.rate
    if port.rate and port.terms and promised + port.rate > (total := port.terms.bandwidth or 0):
        raise Problem(
            f"{link.name}: {quantity.rounded(promised)} of {quantity.rounded(total)} is held, "
            f"which leaves no {quantity.rounded(port.rate)} for claim {claim}; "
            "it starts once another pod on this NIC is gone"
        )
