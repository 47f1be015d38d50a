"""The agent keeps a claim off the networks that are closed to its namespace."""

from msgspec.structs import replace

from cni.api.merge import Merged
from cni.claims import planner
from cni.discovery.offer import Offer, decide
from cni.namespace_selector import NAME_LABEL
from dra.base.errors import Invalid, Problem
from dra.claim import Claim
from dra.kube.client import Kube
from dra.kube.errors import ApiError
from dra.kube.objects import NAMESPACES


async def check(kube: Kube, claim: Claim, offer: Offer, networks: Merged) -> None:
    """The labels are read for each claim and never kept, so a change counts at once."""
    if networks.still_closed:
        offer = decide(replace(offer.facts, config=networks.guarded))
    if not any(network.closed for network in offer.facts.config.networks):
        return
    guards, labels = list(planner.guards(claim, offer)), {}
    if any(guard.network.namespace_selector.keys != {NAME_LABEL} for guard in guards):
        try:
            labels = (await kube.get(NAMESPACES, claim.namespace)).metadata.labels
        except ApiError as error:
            raise Problem(
                f"claim {claim}: cannot tell whether its namespace may join the network "
                f"{guards[0].network.name}: {error}"
            ) from error
    for guard in guards:
        if refusal := guard.refusal(claim.namespace, labels):
            raise Invalid(f"claim {claim}: {refusal}")
