"""What an agent says of itself, in one annotation of its Node.

The kubelet's probe drops the body of /readyz, and an event expires while its cause lasts. The
annotation also outlives the agent, and so tells a node that has lost one from any other.
"""

import os
from collections.abc import Callable, Sequence
from typing import Literal

import msgspec
from msgspec.structs import replace

from dra.base.tasks import Changes, Latest
from dra.kube import events
from dra.kube.client import Kube
from dra.kube.objects import NODES, Metadata, Struct
from dra.node import OwnNode

ANNOTATION = "drayard.io/agent"

_LOOK_SECONDS = 5
_MOST_TROUBLES, _LONGEST = 8, 500


class Report(Struct, frozen=True):
    version: Literal[1]
    not_ready: tuple[str, ...] = ()
    """The lines of /readyz."""
    config_refused: str = ""
    since: str = ""
    """When either was last changed."""
    standalone: bool = False
    """It runs outside a pod, so the lack of one says nothing."""


def read(node: Metadata) -> Report | None:
    try:
        return msgspec.json.decode(node.annotations.get(ANNOTATION, ""), type=Report)
    except (msgspec.DecodeError, RecursionError):
        return None


async def keep_current(
    kube: Kube, node: OwnNode, troubles: Callable[[], Sequence[str]], refusal: Latest[str]
) -> None:
    """A trouble counts from the second look, so a healthy start writes nothing new."""
    well = Report(1, standalone="KUBERNETES_SERVICE_HOST" not in os.environ)
    report, was_troubled = well, False
    async for _ in Changes(refusal, every=_LOOK_SECONDS):
        await node.latest.get()
        lines = tuple(map(_fitting, troubles()[:_MOST_TROUBLES]))
        lasting = lines if was_troubled else ()
        wanted = replace(well, not_ready=lasting, config_refused=_fitting(refusal.value))
        was_troubled = bool(lines)
        if wanted != replace(report, since=""):
            report = wanted if wanted == well else replace(wanted, since=events.now())
        if node.current and not node.error and read(node.current.metadata) != report:
            patch = {
                "metadata": {"annotations": {ANNOTATION: msgspec.json.encode(report).decode()}}
            }
            node.note(await kube.patch(NODES, node.name, patch))


def _fitting(text: str) -> str:
    return text.encode(errors="replace")[:_LONGEST].decode(errors="ignore")
