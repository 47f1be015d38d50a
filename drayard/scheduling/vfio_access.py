"""A claim for vfio that may be given a device which its node keeps from vfio.

The scheduler does not read parameters, so it would place such a pod, and prepare would refuse it.
"""

from collections.abc import Iterator

from dra.kube import resources as api
from drayard.scheduling import validation
from drayard.scheduling.cluster import Cluster
from drayard.scheduling.devices import asks_for_vfio
from drayard.scheduling.reasons import Reason


def obstacles(cluster: Cluster, spec: api.ClaimSpec) -> Iterator[Reason]:
    entries = [
        (entry.requests, entry.opaque.driver)
        for entry in spec.devices.config
        if entry.opaque and asks_for_vfio(entry.opaque.parameters)
    ]
    for parts in validation.options(spec, cluster.classes, cluster.devices) if entries else ():
        for part in parts:
            names = {part.name, part.name.partition("/")[0]}
            if not any(by == part.driver and (not on or names & {*on}) for on, by in entries):
                continue
            if kept := [device for device in part.devices if device.text("vfio") == "false"]:
                text = (
                    f"request {part.name} is for vfio, and may be given {kept[0].label} of "
                    f"{kept[0].node}, which is not offered for that"
                )
                selector = f'device.attributes["{part.driver}"].?vfio.orValue(false)'
                fix = f"add the selector `{selector}`; `drayard doctor` on the node says why not"
                yield Reason(
                    "vfio", text, fix, doubt=len(kept) < len(part.devices) or len(parts) > 1
                )
