"""The reconciler whose key is a Dataset's namespace and name.

A Dataset has no finalizer. Its copies outlive it for as long as pods hold them, and count as taken
until their agents have removed them.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress

from msgspec.structs import fields, replace

from dra.base import quantity
from dra.controller.workqueue import DONE, RETRY, Result
from dra.kube.errors import Conflict, NotFound, NotServed
from dra.kube.informer import Informer
from dra.kube.objects import Metadata
from lvm.api.dataset import DATASETS, MAX_NODES, Dataset, NodeStatus, Status
from lvm.api.logicalvolume import LogicalVolume, Spec
from lvm.controller.context import StorageContext
from lvm.controller.datasets import copies, fill_pod, status
from lvm.controller.datasets.fill_pod import FILL_PODS, FillPod
from lvm.controller.datasets.filling import Filler
from lvm.controller.datasets.status import Refusal

_RECHECK_SECONDS = 5
"""No event announces room on a node, the end of a back-off, or that a pod would be admitted."""


class Reconciler:
    def __init__(
        self,
        datasets: Informer[Dataset],
        pods: Informer[FillPod],
        namespaces: Callable[[], Collection[str]],
    ) -> None:
        self._datasets = datasets
        self._pods = pods
        self._pods_by_dataset = pods.add_index(lambda pod: [pod.dataset_key])
        self._namespaces = namespaces

    async def reconcile(self, context: StorageContext, key: str) -> Result:
        if key in self._datasets.unreadable:
            return DONE
        dataset = self._datasets.items.get(key)
        dataset = None if dataset and dataset.metadata.deletion_timestamp else dataset
        await _adopt(context, key)
        await _let_go(context, key, dataset)
        if not dataset:
            await self._delete_pods(context, key, keep=())
            return DONE
        latest, succeeded = await self._advance(context, dataset)
        await self._write_status(context, dataset, latest)
        await self._delete_pods(context, key, keep=self._needed_pods(context, dataset, latest))
        if not succeeded:
            return RETRY
        waits = any(node.phase in ("Waiting", "Failed") for node in latest.nodes)
        return Result(requeue_after=_RECHECK_SECONDS) if waits else DONE

    async def _advance(self, context: StorageContext, dataset: Dataset) -> tuple[Status, bool]:
        """One step on each node, where a failure holds up no other. Also whether all succeeded."""
        about, spec = dataset.metadata, dataset.spec
        by_node = defaultdict(list)
        for copy in _wanted(context, about.key):
            if copies.reference(copy).uid == about.uid:
                by_node[copy.spec.node_name].append(copy)
        nodes = context.informers.nodes.items
        selected = sorted(name for name in nodes if spec.selects(nodes[name].metadata.labels))
        fit = {name for name in selected if context.accounting.groups_on(name, spec.device_class)}
        refusal = self._refusal(dataset, len(fit))
        filler = Filler(context, self._pods, dataset, refusal.message if refusal else "")
        is_same = dataset.status.revision == filler.revision
        statuses = {node.name: node for node in dataset.status.nodes if is_same}

        async def advance(node: str) -> None:
            found = copies.sort_out(by_node[node], filler.revision)
            await _remove(context, found.superseded)
            if found.current or context.accounting.groups_on(node, spec.device_class):
                latest = await filler.step(statuses[node], found.current)
            else:
                latest = NodeStatus(node, "Skipped", _why_skipped(context, dataset, node))
            published = copies.reference(found.published).revision if found.published else ""
            statuses[node] = replace(latest, published=published)

        # With no selector, a node that lacks the class is not worth a mention.
        listed = [name for name in selected if spec.node_selector or name in fit or name in by_node]
        succeeded = True
        for node in listed:
            statuses.setdefault(node, NodeStatus(node, "Waiting"))
            succeeded &= await context.attempt(advance(node), DATASETS, about, "FillFailed")
        return status.summary(dataset, [statuses[node] for node in listed], refusal), succeeded

    def _refusal(self, dataset: Dataset, nodes: int) -> Refusal | None:
        if (namespace := dataset.metadata.namespace) not in self._namespaces():
            return Refusal(
                "NamespaceNotListed",
                f"Datasets are not filled in the namespace {namespace}; an operator can list it "
                "in the chart's controller.config.datasets.namespaces",
            )
        if nodes > MAX_NODES:
            return Refusal(
                "TooManyNodes",
                f"it selects {nodes} nodes, and the limit is {MAX_NODES}; narrow spec.nodeSelector",
            )
        return None

    async def _write_status(self, context: StorageContext, dataset: Dataset, new: Status) -> None:
        if new == dataset.status:
            return
        about = dataset.metadata
        written = {field.encode_name: getattr(new, field.name) for field in fields(Status)}
        patch = {"metadata": {"uid": about.uid}, "status": written}
        with suppress(NotFound):
            self._datasets.note(
                await context.kube.patch(
                    DATASETS, about.name, patch, namespace=about.namespace, subresource="status"
                )
            )

    def _needed_pods(self, context: StorageContext, dataset: Dataset, latest: Status) -> set[str]:
        """Those that are filling a copy, and each node's last failed one, for its log."""
        key, failed = dataset.metadata.key, {node.failed_pod for node in latest.nodes}
        return {
            fill_pod.name(dataset, copy)
            for copy in _wanted(context, key)
            if copy.spec.fill_pod and not copies.is_sealed(copy)
        } | {
            pod.metadata.name
            for pod in self._pods_by_dataset[key]
            if pod.has_ended and pod.metadata.name in failed
        }

    async def _delete_pods(self, context: StorageContext, key: str, keep: Collection[str]) -> None:
        for pod in self._pods_by_dataset[key]:
            about = pod.metadata
            may_delete = about.namespace in self._namespaces() and not about.deletion_timestamp
            if may_delete and about.name not in keep:
                with suppress(Conflict):
                    await context.kube.delete(
                        FILL_PODS, about.name, namespace=about.namespace, uid=about.uid
                    )


def _wanted(context: StorageContext, key: str) -> list[LogicalVolume]:
    found = context.informers.volumes_by_dataset[key]
    return [copy for copy in found if copy.spec.intent != "Remove"]


async def _adopt(context: StorageContext, key: str) -> None:
    """For the copies whose LogicalVolumes were deleted, as the first release's controller does."""
    unnamed = [
        (node, copy)
        for node, account in context.accounting.accounts.items()
        for copy in account.copies
        if copy.dataset.key == key and context.informers.volumes.lacks(copy.name)
    ]
    for node, copy in unnamed:
        size = quantity.canonical(copy.size, binary=True)
        spec = Spec(node, copy.name, "Remove", size, dataset=copy.dataset)
        spec = replace(spec, intent="Keep", filled=True) if copy.sealed else spec
        with suppress(Conflict):
            await context.create_volume(LogicalVolume(Metadata(name=copy.name), spec))


async def _let_go(context: StorageContext, key: str, dataset: Dataset | None) -> None:
    """Of the copies of a deleted Dataset, and of those on nodes that are no longer selected."""
    informers, unwanted = context.informers, []
    for copy in informers.volumes_by_dataset[key]:
        node = informers.nodes.items.get(copy.spec.node_name)
        if copy.is_newer:
            continue
        if copy.phase == "Removed" or informers.nodes.lacks(copy.spec.node_name):
            await context.delete_volume(copy)
        elif copy.spec.intent != "Remove" and (
            not dataset
            or dataset.metadata.uid != copies.reference(copy).uid
            or (node and not dataset.spec.selects(node.metadata.labels))
        ):
            unwanted.append(copy)
    if unwanted and await _is_confirmed(context, key, dataset):
        await _remove(context, unwanted)


async def _is_confirmed(context: StorageContext, key: str, dataset: Dataset | None) -> bool:
    """A removal cannot be undone, so the API server is asked. A missing CRD confirms nothing."""
    namespace, _, name = key.partition("/")
    try:
        about = (await context.kube.get(DATASETS, name, namespace=namespace)).metadata
    except NotServed:
        return False
    except NotFound:
        return True
    if not dataset:
        return bool(about.deletion_timestamp)
    return (about.uid, about.generation) == (dataset.metadata.uid, dataset.metadata.generation)


async def _remove(context: StorageContext, unwanted: Iterable[LogicalVolume]) -> None:
    for copy in unwanted:
        if not copy.is_newer:
            await context.patch_volume(copy, {"intent": "Remove"})


def _why_skipped(context: StorageContext, dataset: Dataset, node: str) -> str:
    account = context.accounting.accounts.get(node)
    if account and account.off:
        return f"the node serves no volumes: {account.off}"
    return f"the node does not offer {status.class_in_words(dataset)}"
