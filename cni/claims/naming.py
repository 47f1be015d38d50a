"""What a claim's interfaces are called in its pod. The default names follow the pod's order."""

import contextlib
import itertools
from collections.abc import Iterator, Sequence

from cni.claims.validation import InterfaceRequest, validate
from cni.config import Config
from cni.plan import Plan
from dra.base.errors import Invalid
from dra.claim import Claim
from dra.ledger import Record


def choose(
    claim: Claim,
    interfaces: Sequence[InterfaceRequest],
    *,
    siblings: Sequence[Record[Plan]],
    batch: Sequence[Claim],
    config: Config,
) -> list[str]:
    """A name for each of `interfaces`, which is empty where it makes none.

    `siblings` are the pod's claims that have their names. Room is left for those in `batch` that
    have none yet, so it does not matter which is planned first.
    """
    settled = {claim.uid, *(record.claim.uid for record in siblings)}
    position = next((at for at, peer in enumerate(batch) if peer.uid == claim.uid), len(batch))
    before, after = (
        list(_interfaces([peer for peer in peers if peer.uid not in settled], config))
        for peers in (batch[:position], batch[position:])
    )
    taken = {
        name
        for record in siblings
        for attachment in record.state.attachments
        for name in attachment.names
    }
    taken |= {interface.if_name for interface in (*before, *interfaces, *after)}
    spare = (name for number in itertools.count(1) if (name := f"net{number}") not in taken)
    names = [
        (interface.if_name or next(spare)) if _has_a_name(interface) else ""
        for interface in (*before, *interfaces)
    ]
    return names[len(before) :]


def _interfaces(claims: Sequence[Claim], config: Config) -> Iterator[InterfaceRequest]:
    for claim in claims:
        with contextlib.suppress(Invalid):  # its own prepare reports that
            yield from validate(claim, config)


def _has_a_name(interface: InterfaceRequest) -> bool:
    assert interface.chain
    return interface.selection.attach and interface.chain.kind != "rdma-device"
