"""Why a node offers too few of Drayard's devices, where the slices alone do not say."""

from collections.abc import Iterable, Sequence

from msgspec.structs import replace

from dra.cordons import Cordon
from dra.kube.objects import Node
from drayard.scheduling import agents, classes, datasets
from drayard.scheduling.cluster import Cluster
from drayard.scheduling.diagnosis import cordoned
from drayard.scheduling.network_diagnosis import NetworkDiagnosis
from drayard.scheduling.reasons import Reason
from drayard.scheduling.requests import Selection, Subrequest


class Absences:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster, self._networks = cluster, NetworkDiagnosis(cluster)

    def named(self, selection: Selection, node: Node) -> list[Reason]:
        """Of the network or the Dataset that the request names."""
        if found := self._networks.absence(selection, node):
            return found
        demand = selection.subrequest.demand
        return [] if selection.selected else datasets.absence(self._cluster, demand, node)

    def withdrawn(self, selection: Selection, node: str) -> list[Reason]:
        """The cordons on devices of its class. Without device taints, no slice has those."""
        driver, kind = self._kind(selection.subrequest)
        labels: dict[Cordon, list[str]] = {}
        for device, cordon in self._cluster.withdrawn(node):
            if device.driver == driver and kind in ("", device.type):
                labels.setdefault(cordon, []).append(str(device))
        return [cordoned(node, cordon, names) for cordon, names in labels.items()]

    def agent(self, node: str, selections: Sequence[Selection], *, fits: bool) -> list[Reason]:
        """Slices outlive their agent for a while, so it may also be down where the pod fits."""
        if fits:
            found = (
                agents.trouble(self._cluster, node, name) for name in self._drivers(selections)
            )
            return [replace(reason, doubt=True) for reason in found if reason][:1]
        lacking = self._drivers(selection for selection in selections if not selection.selected)
        return list(filter(None, (agents.absence(self._cluster, node, name) for name in lacking)))[
            :1
        ]

    def _drivers(self, selections: Iterable[Selection]) -> list[str]:
        return sorted({self._kind(selection.subrequest)[0] for selection in selections} - {""})

    def _kind(self, subrequest: Subrequest) -> tuple[str, str]:
        return classes.driver_and_type(subrequest.demand.device_class_name, self._cluster.classes)
