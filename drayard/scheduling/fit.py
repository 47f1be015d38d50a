"""On which nodes does a pod with these claims fit, and how many times?"""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache

from msgspec.structs import replace

from dra.base.schema import suggest
from dra.kube import node_selection
from dra.kube import resources as api
from dra.kube.objects import Node
from drayard.scheduling import diagnosis, extended, placement, pods, scheduler_quirks
from drayard.scheduling.absences import Absences
from drayard.scheduling.cluster import Cluster
from drayard.scheduling.devices import RESERVED_CLASS, Pool, Usage
from drayard.scheduling.formatting import Amount, apart, format_amount
from drayard.scheduling.network_diagnosis import lacks_parent
from drayard.scheduling.pods import PodSpec
from drayard.scheduling.reasons import Fit, Reason
from drayard.scheduling.requests import Selection, Subrequest, demands, parse_requests
from drayard.scheduling.search import Budget, BudgetExceeded, NodeRequest, Search, related

MOST_DEVICES = 32
"""In one claim."""

_Requests = list[list[Subrequest]]

_EXTENDERS_RESOURCES = ("topolvm.io/capacity", "topolvm.cybozu.com/capacity")
_BUDGET_EXCEEDED = Reason(
    "unchecked",
    "the claim leaves too many combinations to try, and the scheduler may time out on it too",
    "narrow each request with a selector, as `drayard claim --aligned` does",
    doubt=True,
)


def fit(
    cluster: Cluster,
    spec: PodSpec,
    claims: Mapping[str, api.ClaimSpec],
    *,
    limit: int = 1,
    allocated: Sequence[api.ResourceClaim] = (),
    volumes: Callable[[Node], list[Reason]] = lambda node: [],
    nodes: Sequence[str] = (),
) -> list[Fit]:
    """Each node's verdict, counting up to `limit` pods that each have `claims` of their own.

    Each node is counted as if it alone drew on cluster-wide pools. `allocated` are claims that
    the pods would join, and `volumes` says what keeps their PVCs off a node. With `nodes`, only
    those are asked.
    """
    nodes = nodes or cluster.node_names
    if reasons := tuple(impossible(cluster, claims)):
        return [Fit(name, 0, reasons) for name in nodes]
    check = _FitCheck(cluster, spec, claims, allocated, volumes)
    return [check.answer(cluster.node(name), limit) for name in nodes]


def impossible(cluster: Cluster, claims: Mapping[str, api.ClaimSpec]) -> Iterator[Reason]:
    """What rules out every node."""
    for claim, spec in claims.items():
        options = [demands(request).values() for request in spec.devices.requests]
        names = dict.fromkeys(demand.device_class_name for request in options for demand in request)
        for name in names:
            if name not in cluster.classes and "classes" not in cluster.hidden:
                hint = suggest(name, cluster.classes)
                fix = hint if hint.startswith("did") else "install its driver, or create the class"
                yield Reason("class", f"the DeviceClass {name} does not exist", fix)
        least = sum(min((demand.count for demand in request), default=0) for request in options)
        if least > MOST_DEVICES:
            text = f"claim {claim} asks for {least} devices, and a claim holds {MOST_DEVICES}"
            yield Reason("count", text, "split it into several claims")


def unchecked(spec: PodSpec) -> list[str]:
    """What this pod has that the scheduler weighs and `fit` does not."""
    containers = (*spec.init_containers, *spec.containers)
    spreads = spec.topology_spread_constraints
    present = {
        "pod affinity": spec.affinity.pod_affinity.required,
        "pod anti-affinity": spec.affinity.pod_anti_affinity.required,
        "topology spread": any(spread.when_unsatisfiable == "DoNotSchedule" for spread in spreads),
        "host ports": any(port.host_port for container in containers for port in container.ports),
        "the rest of its PodGroup": spec.scheduling_group.pod_group_name,
        f"the rules of {spec.scheduler_name}": spec.scheduler_name != "default-scheduler",
    }
    return [name for name, found in present.items() if found]


class _FitCheck:
    """What is the same for every node."""

    def __init__(
        self,
        cluster: Cluster,
        spec: PodSpec,
        claims: Mapping[str, api.ClaimSpec],
        allocated: Sequence[api.ResourceClaim],
        volumes: Callable[[Node], list[Reason]],
    ) -> None:
        self._volumes = volumes
        self._cluster, self._spec, self._allocated = cluster, spec, allocated
        self._wanted = pods.requests(spec)
        self._budget = Budget()
        self._absences = Absences(cluster)
        self._blind = bool(claims) and not {"slices", "classes"}.isdisjoint(cluster.hidden)
        self._requests = (
            [] if self._blind else parse_requests(claims, cluster.classes, cluster.minor)
        )
        self._names = Counter(
            subrequest.name for request in self._requests for subrequest in request
        )
        self._extended = extended.ExtendedResources(spec, cluster.classes, cluster.minor)
        self._implied = cache(self._parse_implied)

    def answer(self, node: Node, limit: int) -> Fit:
        name, known = node.metadata.name, "nodes" not in self._cluster.hidden
        if reasons := (known and placement.obstacles(self._spec, node)) or [*self._elsewhere(node)]:
            return Fit(name, 0, tuple(reasons))
        of_volumes = self._volumes(node)
        if any(reason.kind == "volume-affinity" for reason in of_volumes):
            return Fit(name, 0, tuple(of_volumes))
        reasons = [reason for reason in of_volumes if not reason.doubt]
        doubts, left_to_dra = [reason for reason in of_volumes if reason.doubt], []
        resources = self._cluster.resources(name)
        for resource, value in self._wanted.items() if known else ():
            usage = resources.get(resource, Usage(0, 0))
            if self._extended.is_left_to_dra(resource, node):
                left_to_dra.append(resource)
                continue
            if resource in _EXTENDERS_RESOURCES and not usage.total:
                doubts.append(_left_to_extender(resource))
                continue
            limit = min(limit, usage.free // value)
            if value > usage.free:
                misspelt = extended.misspelling(resource, self._cluster.classes)
                reasons.append(misspelt or _too_little(resource, value, usage))
        implied, too_many = self._implied(tuple(left_to_dra))
        reasons += too_many
        copies, more = self._devices(node, [*self._requests, *implied], max(limit, 1))
        more += doubts
        if self._blind:
            more.append(Reason("unchecked", "its devices are not checked", doubt=True))
        if reasons:  # the scheduler never looks at this node's devices, so they raise no doubt
            reasons += [reason for reason in more if not reason.doubt]
            return Fit(name, 0, tuple(dict.fromkeys(reasons)))
        return Fit(name, copies, tuple(dict.fromkeys(more)))

    def _parse_implied(self, resources: tuple[str, ...]) -> tuple[_Requests, list[Reason]]:
        """The scheduler's own claim for the extended resources that a node leaves to DRA."""
        cluster, claims = self._cluster, {"for extended resources": self._extended.claim(resources)}
        if too_many := list(impossible(cluster, claims)):
            return [], too_many
        return parse_requests(claims, cluster.classes, cluster.minor), []

    def _elsewhere(self, node: Node) -> Iterator[Reason]:
        for claim in self._allocated:
            where = claim.status.allocation and claim.status.allocation.node_selector
            if where and not node_selection.matches(
                where, node.metadata.labels, node.metadata.name
            ):
                text = f"claim {claim.metadata.name} already has devices, out of this node's reach"
                fix = "give each pod a claim of its own, from a template"
                yield Reason("allocated", text, fix)

    def _devices(self, node: Node, requests: _Requests, limit: int) -> tuple[int, list[Reason]]:
        if not requests:
            return limit, []
        device_groups = self._cluster.within_reach(node)
        pools = list(dict.fromkeys(device_group.pool for device_group in device_groups))
        node_requests = [
            [subrequest.select(device_groups) for subrequest in request] for request in requests
        ]
        selections = [selection for node_request in node_requests for selection in node_request]
        met = list(dict.fromkeys((*pools, *self._cluster.unsettled_counters)))
        warnings = scheduler_quirks.unsettled_pools(node_requests, met, self._cluster.minor)
        if self._cluster.misreads_capacity:
            warnings += [
                reason for selection in selections for reason in scheduler_quirks.crashes(selection)
            ]
        copies, reasons = 0, self._shortages(node, node_requests, pools)
        if not reasons and self._cluster.minor >= 36:
            reasons = scheduler_quirks.list_constraints(selections)
        if not reasons:
            copies, reasons = self._search(node_requests, limit)
        if any(error.ours for selection in selections for _, _, error in selection.failures):
            reasons = []  # the devices that could not be judged might have served
        elif not copies:
            warnings += [
                reason
                for reason in scheduler_quirks.doubts(node_requests, self._cluster)
                if reason.kind == "abort"
            ]
        if copies:
            warnings += scheduler_quirks.doubts(node_requests, self._cluster)
            warnings += self._absences.agent(node.metadata.name, selections, fits=True)
        failures = (
            self._about(selection, scheduler_quirks.failure(selection, doubt=bool(copies)))
            for selection in selections
            if selection.failures
        )
        reasons = [*failures, *reasons, *warnings]
        return copies if all(reason.doubt for reason in reasons) else 0, reasons

    def _shortages(
        self, node: Node, node_requests: Sequence[NodeRequest], pools: list[Pool]
    ) -> list[Reason]:
        short = [
            selection
            for node_request in node_requests
            if not any(selection.suffices for selection in node_request)
            for selection in _telling(node_request)
        ]
        absences = {selection: self._absences.named(selection, node) for selection in short}
        name, reasons = node.metadata.name, []
        for selection, absence in absences.items():
            parent = lacks_parent(selection)
            down = self._absences.agent(name, [selection], fits=False)
            if parent and any(absences.values()):
                continue
            found = absence or parent or diagnosis.shortage(selection, pools)
            if causes := [*down, *self._absences.withdrawn(selection, name)]:
                lacks = not selection.selected  # then its own advice would mislead
                found = [*(replace(each, fix="") if lacks else each for each in found), *causes]
            reasons += [each if each in down else self._about(selection, each) for each in found]
        return list(dict.fromkeys(reasons))

    def _search(self, node_requests: Sequence[NodeRequest], limit: int) -> tuple[int, list[Reason]]:
        self._budget.next_node()
        reasons = []
        for group in related(node_requests):
            search, copies = Search(group, self._budget), 0
            try:
                while copies < max(limit, 1) and search.allocate():
                    copies += 1
                    self._budget.next_node()
                if not copies and all(
                    any(selection.suffices for selection in node_request) for node_request in group
                ):
                    reasons.append(diagnosis.conflict(group, self._budget, self._name))
            except BudgetExceeded:
                reasons += [] if copies else [_BUDGET_EXCEEDED]
            limit = min(limit, copies)
        return limit, reasons

    def _name(self, subrequest: Subrequest) -> str:
        name = subrequest.name
        return f"{name} of {subrequest.claim}" if self._names[name] > 1 else name

    def _about(self, selection: Selection, reason: Reason) -> Reason:
        if self._names.total() <= 1:
            return reason
        prefix = f"request {self._name(selection.subrequest)}: "
        return replace(reason, text=prefix + reason.text, gist=reason.gist and prefix + reason.gist)


def _telling(node_request: NodeRequest) -> NodeRequest:
    """A reservation is out of reach only where its network is, whose alternative says why."""
    return [
        selection
        for selection in node_request
        if selection.selected or selection.subrequest.demand.device_class_name != RESERVED_CLASS
    ] or node_request


def _left_to_extender(resource: str) -> Reason:
    text = f"no node has {resource}, which only a scheduler with the storage extender ignores"
    fix = "list it as ignoredByScheduler in the scheduler's config, or turn off the pod webhook"
    return Reason("unchecked", text, fix, doubt=True)


def _too_little(resource: str, wanted: Amount, usage: Usage) -> Reason:
    if resource == "pods":
        text = f"the node runs {usage.used} of the {usage.total} pods that it allows"
        return Reason("resources", text, "wait for a pod to end", "the node is full of pods")
    if not usage.total:
        text = f"the node has no {resource}, {format_amount(wanted)} asked"
        return Reason("resources", text, "install what provides it, or drop the request")
    left, asked = apart(usage.free, wanted, usage.binary)
    text = f"{resource} has {left} of {usage.format_amount(usage.total)} left, {asked} asked"
    fix = "wait for pods to end" if wanted <= usage.total else "add a larger node"
    return Reason("resources", text, f"request less, or {fix}", f"too little {resource} is left")
