"""Which sandboxes live on this node, and which of them may have a claim's interfaces."""

import contextlib
from collections.abc import Iterable

from msgspec.structs import replace

from cni.discovery import namespaces
from cni.journal import Journal
from cni.plan import Attachment, Plan
from dra.claim import Claim
from dra.driver import Context
from dra.kube import resources as api
from dra.kube.errors import ApiError
from dra.kube.objects import PODS
from dra.ledger import Ledger, Record
from dra.nri.sandbox import Sandbox


class Pods:
    def __init__(self, context: Context, ledger: Ledger[Plan], journal: Journal) -> None:
        self._host = context.host
        self._kube = context.kube
        self._ledger = ledger
        self._journal = journal
        self._sandboxes: dict[str, Sandbox] = {}
        """By the pod's UID."""
        self._joined: dict[str, list[str]] = {}
        """By a claim's UID, the pods that use it and that its prepare did not name."""
        self._asked: set[str] = set()
        """The pods whose claims the API server has told us."""
        self.known = False

    def replace(self, sandboxes: Iterable[Sandbox]) -> None:
        """The runtime lists stopped sandboxes too, and leaves out those of unknown state.

        So a sandbox that has interfaces counts as running for as long as its namespace exists.
        """
        attached = (entry.sandbox for entry in self._journal.entries.values())
        candidates = (*attached, *map(self.with_namespace, sandboxes))
        self._sandboxes = {
            sandbox.pod_uid: sandbox for sandbox in candidates if self.has_network(sandbox)
        }
        self._asked &= self._sandboxes.keys()
        self.known = True

    def with_namespace(self, sandbox: Sandbox) -> Sandbox:
        """containerd 2.3 gives no path for the sandboxes that an older version has started."""
        if sandbox.netns:
            return sandbox
        attached = (entry.sandbox for entry in self._journal.entries.values())
        for known in (self._sandboxes.get(sandbox.pod_uid), *attached):
            if known and known.id == sandbox.id and known.netns:
                return replace(sandbox, netns=known.netns, pid=sandbox.pid or known.pid)
        return replace(sandbox, netns=namespaces.of_process(self._host, sandbox.pid))

    def add(self, sandbox: Sandbox) -> None:
        self._sandboxes[sandbox.pod_uid] = sandbox

    def remove(self, sandbox: Sandbox) -> None:
        if self._is_current(sandbox):
            del self._sandboxes[sandbox.pod_uid]
            self._asked.discard(sandbox.pod_uid)

    def forget(self, uid: str) -> None:
        self._joined.pop(uid, None)

    def has_network(self, sandbox: Sandbox) -> bool:
        return namespaces.is_live(self._host, sandbox.netns)

    def is_live(self, sandbox: Sandbox) -> bool:
        return self._is_current(sandbox) and self.has_network(sandbox)

    def first_of(self, claim: Claim) -> Sandbox | None:
        sandboxes = (self._sandboxes.get(pod) for pod in self._users(claim))
        return next(
            (sandbox for sandbox in sandboxes if sandbox and self.has_network(sandbox)), None
        )

    def claims_of(self, sandbox: Sandbox) -> list[Claim]:
        """By their interfaces' names. In one subnet, the first attached carries unbound traffic."""
        own = (claim for claim in self._beside(sandbox) if sandbox.pod_uid in self._users(claim))
        return sorted(own, key=lambda claim: self._ledger.records[claim.uid].state.place_in_pod)

    def records_beside(self, record: Record[Plan]) -> list[Record[Plan]]:
        """Those of all the claims of its pod, itself included."""
        pods = set(record.claim.pods)
        return [
            other
            for uid, other in self._ledger.records.items()
            if uid == record.claim.uid or not pods.isdisjoint(other.claim.pods)
        ]

    def attachments_beside(self, record: Record[Plan]) -> list[Attachment]:
        """The kubelet prepares all of a pod's claims before its sandbox, so none is missing."""
        records = sorted(self.records_beside(record), key=lambda other: other.claim.name)
        return [attachment for other in records for attachment in other.state.attachments]

    async def ask_about(self, claim: Claim, *, overdue: bool) -> None:
        """A pod that joins a prepared claim causes no prepare, and a PodGroup's names no pod.

        A pod's own claim just waits for that pod, until it is `overdue`.
        """
        if claim.pod_owned and not overdue:
            return
        for sandbox in list(self._sandboxes.values()):
            if sandbox.namespace == claim.namespace and sandbox.pod_uid not in self._asked:
                await self._ask(sandbox)

    async def ask_about_newcomer(self, sandbox: Sandbox) -> None:
        """It may share a claim that is prepared already, unless all are their pods' own."""
        shared = (claim for claim in self._beside(sandbox) if not claim.pod_owned)
        if sandbox.pod_uid not in self._asked and any(
            sandbox.pod_uid not in self._users(claim) for claim in shared
        ):
            await self._ask(sandbox)

    async def _ask(self, sandbox: Sandbox) -> None:
        kube, namespace = self._kube, sandbox.namespace
        with contextlib.suppress(ApiError):
            pod = await kube.find(PODS, sandbox.name, namespace=namespace)
            if pod and pod.metadata.uid == sandbox.pod_uid:
                for claim in self._of_others(sandbox):
                    if claim.name not in pod.claim_names:
                        continue
                    # The record may be that of an earlier claim of this name.
                    found = await kube.find(api.CLAIMS, claim.name, namespace=namespace)
                    if found and found.metadata.uid == claim.uid and found.is_reserved_for(pod):
                        self._joined.setdefault(claim.uid, []).append(sandbox.pod_uid)
            if self._is_current(sandbox):
                self._asked.add(sandbox.pod_uid)

    def _users(self, claim: Claim) -> list[str]:
        users = [pod.uid for pod in claim.pods]
        users += self._joined.get(claim.uid, ())
        if entry := self._journal.entries.get(claim.uid):
            users.append(entry.sandbox.pod_uid)
        return users

    def _of_others(self, sandbox: Sandbox) -> list[Claim]:
        return [
            claim for claim in self._beside(sandbox) if sandbox.pod_uid not in self._users(claim)
        ]

    def _beside(self, sandbox: Sandbox) -> list[Claim]:
        records = self._ledger.records.values()
        claims = (record.claim for record in records if record.state.has_interfaces)
        return [claim for claim in claims if claim.namespace == sandbox.namespace]

    def _is_current(self, sandbox: Sandbox) -> bool:
        current = self._sandboxes.get(sandbox.pod_uid)
        return current is not None and current.id == sandbox.id
