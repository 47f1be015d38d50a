"""Which sandboxes live on this node, and which of them may have a claim's interfaces."""

import contextlib
import re
from collections.abc import Iterable

from cni.attach import namespaces
from cni.claims.plan import Plan
from cni.nri.sandbox import Sandbox
from dra.claim import Claim
from dra.driver import Context
from dra.kube import resources as api
from dra.kube.errors import ApiError
from dra.ledger import Ledger


class Pods:
    def __init__(self, context: Context, ledger: Ledger[Plan]) -> None:
        self._host = context.host
        self._kube = context.kube
        self._ledger = ledger
        self._sandboxes: dict[str, Sandbox] = {}
        """By the pod's UID."""
        self._joined: dict[str, list[str]] = {}
        """The pods that the API server has named for a claim since its prepare."""
        self.known = False

    def replace(self, sandboxes: Iterable[Sandbox]) -> None:
        """The runtime lists stopped sandboxes too."""
        self._sandboxes = {one.pod_uid: one for one in sandboxes if self.has_network(one)}
        self.known = True

    def add(self, sandbox: Sandbox) -> None:
        self._sandboxes[sandbox.pod_uid] = sandbox

    def remove(self, sandbox: Sandbox) -> None:
        if self._is_current(sandbox):
            del self._sandboxes[sandbox.pod_uid]

    def forget(self, uid: str) -> None:
        self._joined.pop(uid, None)

    def has_network(self, sandbox: Sandbox) -> bool:
        return namespaces.is_live(self._host, sandbox.netns)

    def is_live(self, sandbox: Sandbox) -> bool:
        return self._is_current(sandbox) and self.has_network(sandbox)

    def first_of(self, claim: Claim) -> Sandbox | None:
        sandboxes = (self._sandboxes.get(pod) for pod in self._users(claim))
        return next((one for one in sandboxes if one and self.has_network(one)), None)

    def claims_of(self, sandbox: Sandbox) -> list[Claim]:
        return [one for one in self._beside(sandbox) if sandbox.pod_uid in self._users(one)]

    async def ask_about(self, claim: Claim) -> None:
        with contextlib.suppress(ApiError):
            self._learn(await self._kube.get(api.CLAIMS, claim.name, namespace=claim.namespace))

    async def ask_about_newcomer(self, sandbox: Sandbox) -> None:
        """It may share a claim that is prepared already, unless all are their pods' own."""
        if not all(map(is_from_template, self._beside(sandbox))):
            with contextlib.suppress(ApiError):
                for claim in await self._kube.list(api.CLAIMS, namespace=sandbox.namespace):
                    self._learn(claim)

    def _learn(self, claim: api.ResourceClaim) -> None:
        if claim.metadata.uid in self._ledger.records:
            self._joined[claim.metadata.uid] = [one.uid for one in claim.status.reserved_for]

    def _users(self, claim: Claim) -> list[str]:
        return [pod.uid for pod in claim.pods] + self._joined.get(claim.uid, [])

    def _beside(self, sandbox: Sandbox) -> list[Claim]:
        claims = (record.claim for record in self._ledger.records.values())
        return [claim for claim in claims if claim.namespace == sandbox.namespace]

    def _is_current(self, sandbox: Sandbox) -> bool:
        current = self._sandboxes.get(sandbox.pod_uid)
        return current is not None and current.id == sandbox.id


def is_from_template(claim: Claim) -> bool:
    """Such a claim is named after its pod, with five random characters at the end."""
    named_after = any(claim.name.startswith(pod.name[:20]) for pod in claim.pods)
    return named_after and re.search(r"[bcdfghj-np-tv-xz24-9]{5}$", claim.name) is not None
