"""Evicting pods as their disruption budgets allow, and waiting until they are gone."""

import asyncio
import time
from collections.abc import Callable, Sequence

from dra.base.errors import Problem
from dra.kube.client import Kube
from dra.kube.errors import ApiError, Conflict, NotFound, Unavailable
from dra.kube.objects import PODS, Metadata, Object
from drayard.maintenance.holders import Holder
from drayard.scheduling.formatting import short_list

_POLL_SECONDS = 1
_RETRY_SECONDS = 3
_ENDING = "it is still ending"


async def ask(kube: Kube, pod: Metadata, *, dry_run: bool = False) -> str:
    """Why the pod is not evicted for now; nothing if it is, or is gone."""
    try:
        await kube.evict(pod, dry_run=dry_run)
    except (NotFound, Conflict):
        return ""
    except Unavailable as error:
        return "; ".join(cause.message for cause in error.causes) or str(error)
    except ApiError as error:
        raise Problem(f"pod {pod.key} cannot be evicted: {error}") from error
    return ""


async def evict(
    kube: Kube, doomed: Sequence[Holder], *, timeout: float, say: Callable[[str], None]
) -> None:
    """A pod that must wait holds up no other. Nothing is ever deleted by force."""
    deadline = time.monotonic() + timeout
    left = {holder.pod.metadata.uid: holder.pod.metadata for holder in doomed}
    nodes = {holder.pod.spec.node_name for holder in doomed}
    waits: dict[str, str] = {}
    next_try = 0.0
    while left:
        if time.monotonic() >= next_try:
            for uid, pod in left.items():
                if (before := waits.get(uid)) != _ENDING:
                    waits[uid] = (refusal := await ask(kube, pod)) or _ENDING
                    if waits[uid] != before:
                        say(f"pod {pod.key} {f'waits: {refusal}' if refusal else 'is ending'}")
            next_try = time.monotonic() + _RETRY_SECONDS
        await asyncio.sleep(_POLL_SECONDS)
        for uid in await _gone(kube, nodes, list(left)):
            pod = left.pop(uid)
            say(f"pod {pod.key} evicted ({len(doomed) - len(left)} of {len(doomed)})")
        if left and time.monotonic() > deadline:
            named = short_list(f"{pod.key} ({waits[uid]})" for uid, pod in left.items())
            raise Problem(
                f"after {timeout:g} s these pods are left: {named}; the cordon stays, so run "
                "`drayard drain` again once they can go"
            )


async def _gone(kube: Kube, nodes: set[str], uids: Sequence[str]) -> list[str]:
    """A pod that has only ended may still have its volumes mounted."""
    present: set[str] = set()
    try:
        for node in nodes:
            pods = await kube.list(PODS.read_as(Object), fields=f"spec.nodeName={node}")
            present.update(pod.metadata.uid for pod in pods.whole())
    except Unavailable:
        return []
    return [uid for uid in uids if uid not in present]
