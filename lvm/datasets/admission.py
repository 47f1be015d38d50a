"""Keeping a new claim from a copy that the controller has already given up."""

from dra.base.errors import Problem
from dra.claim import Claim
from dra.kube.client import Kube
from lvm.api.logicalvolume import LOGICAL_VOLUMES
from lvm.api.names import DATASET_TYPE
from lvm.backend.report import Report
from lvm.datasets.offer import copy_for


async def admit(kube: Kube, claim: Claim, report: Report) -> None:
    """An agent that was away publishes a deleted Dataset's copy until it has retired it.

    A Dataset that has the name by now has the same device, so its pods would get the old data.
    """
    for allocation in claim.allocations:
        if allocation.type != DATASET_TYPE:
            continue
        copy = copy_for(claim, allocation, report)
        found = await kube.list(LOGICAL_VOLUMES, fields=f"metadata.name={copy.name}")
        if any(logical_volume.spec.intent == "Remove" for logical_volume in found):
            raise Problem(
                f"request {allocation.main_request}: this node's copy of the dataset is being "
                "removed, and the pod starts only if another is filled here; see "
                f"`kubectl get datasets -n {claim.namespace}`"
            )
