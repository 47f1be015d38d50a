"""What the scheduler cannot know, or may have counted before the config changed."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from cni.claims.plan import Attachment, Plan, Port
from dra import quantity
from dra.claim import Claim
from dra.errors import Invalid, Problem
from dra.ledger import Record


class _Use(NamedTuple):
    claim: Claim
    attachment: Attachment
    port: Port

    @property
    def stacking(self) -> str:
        """A parent hands its packets to one kind of child, and all ipvlans share one mode."""
        chain = self.attachment.chain
        if chain.kind == "ipvlan":
            return f"ipvlan ({chain.main.get('mode') or 'l2'})"
        return chain.kind if chain.kind == "macvlan" else ""

    @property
    def guaranteed(self) -> bool:
        return self.port.whole or self.port.rate is not None


def check(
    record: Record[Plan], others: Sequence[Record[Plan]], siblings: Sequence[Record[Plan]]
) -> None:
    """Raise if `record` cannot stand beside `others`. `siblings` are those of the same pod."""
    names = Counter(
        name for one in (record, *siblings) for each in one.state.attachments for name in each.names
    )
    for name in (name for each in record.state.attachments for name in each.names):
        if names[name] > 1:
            raise Invalid(f"claim {record.claim}: ifName: the pod already has a {name}; rename one")
    earlier = [use for other in others for use in _uses(other)]
    for use in _uses(record):
        _check_use(use, [one for one in earlier if one.port.link.id == use.port.link.id])
        earlier.append(use)


def _uses(record: Record[Plan]) -> Iterator[_Use]:
    for attachment in record.state.attachments:
        for port in attachment.ports:
            yield _Use(record.claim, attachment, port)


def _check_use(use: _Use, neighbours: Sequence[_Use]) -> None:
    link, port, stacking = use.port.link, use.port, use.stacking
    if stacking and link.master and not use.attachment.shared_vlan:
        raise Invalid(
            f"{link.name}: the kernel allows no {stacking} on it, since {link.host_use}; "
            "make that the parent instead"
        )
    for other in neighbours:
        if port.whole or other.port.whole or use.guaranteed != other.guaranteed:
            raise Problem(
                f"{link.name}: claim {other.claim} holds it on terms that leave no room for "
                f"claim {use.claim}, which gets it once that claim's pod is gone"
            )
        same_parent = use.attachment.shared_vlan == other.attachment.shared_vlan
        if same_parent and stacking and other.stacking not in ("", stacking):
            raise Problem(
                f"{link.name}: claim {use.claim} asks for {stacking}, but claim {other.claim} has "
                f"{other.stacking} on it, and the kernel cannot mix the two on one parent; "
                "use the same kind, or select another NIC"
            )
    promised = sum(one.port.rate or 0 for one in neighbours)
    if port.rate and port.terms and promised + port.rate > (total := port.terms.bandwidth or 0):
        raise Problem(
            f"{link.name}: {quantity.rounded(promised)} of {quantity.rounded(total)} is held, "
            f"which leaves no {quantity.rounded(port.rate)} for claim {use.claim}; "
            "it starts once another pod on this NIC is gone"
        )
