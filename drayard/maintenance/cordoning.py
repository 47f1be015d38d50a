"""Writing a node's cordons, and waiting until its agent has acted on them."""

import asyncio
import time
from collections.abc import Callable, Sequence

from msgspec.structs import replace

from dra import cordons
from dra.base.errors import Invalid, Problem
from dra.cordons import Cordon
from dra.kube import events
from dra.kube.client import Kube
from dra.kube.errors import Conflict
from dra.kube.objects import NODES, Metadata
from drayard.maintenance.targets import NodeDevices, is_place
from drayard.scheduling.formatting import short_list

MAX_REASON = 200
MAX_CORDONS = 256
_POLL_SECONDS = 0.2

Standing = tuple[Cordon, ...]


def checked_reason(text: str | None) -> str | None:
    """On one line. None keeps the reason that a cordon has."""
    line = None if text is None else " ".join(text.split())
    if line and (len(line) > MAX_REASON or not line.isprintable()):
        raise Invalid(f"--reason takes {MAX_REASON} printable characters at most; shorten it")
    return line


async def impose(
    kube: Kube,
    node: str,
    wanted: Sequence[Cordon],
    *,
    reason: str | None,
    drained: bool = False,
    dry_run: bool = False,
) -> list[tuple[Cordon | None, Cordon]]:
    """Each cordon as it was, if it stood already, and as it is now."""
    changes: dict[tuple[str, str], tuple[Cordon | None, Cordon]] = {}

    def add(about: Metadata) -> Standing:
        standing = {cordon.key: cordon for cordon in _readable(about)}
        for cordon in wanted:
            old = standing.get(cordon.key)
            new = old or replace(cordon, since=events.now())
            new = replace(new, alias=cordon.alias or new.alias, drained=drained)
            changes[cordon.key] = old, new if reason is None else replace(new, reason=reason)
        standing |= {key: new for key, (_, new) in changes.items()}
        if len(standing) > MAX_CORDONS:
            raise Invalid(
                f"node {node} would have more than the limit of {MAX_CORDONS} cordons; "
                "cordon a PCIe root, or the node"
            )
        return tuple(standing.values())

    await _update(kube, node, add, dry_run=dry_run)
    return list(changes.values())


def to_lift(devices: NodeDevices, name: str) -> list[Cordon]:
    """The standing cordons that `name` means. A PCIe root means all under it."""
    standing, named = _readable(devices.node.metadata), devices.resolve(name)
    meant = devices.covered_by(named).keys()

    def is_meant(cordon: Cordon) -> bool:
        if cordon.key in {each.key for each in named}:
            return True
        covered = devices.covered_by([cordon]).keys()
        is_root = is_place(cordon.target) and cordon.target.startswith("pci")
        return bool(covered) and covered <= meant and not is_root

    return list(filter(is_meant, standing))


def still_covering(devices: NodeDevices, name: str, doomed: Sequence[Cordon]) -> Cordon | None:
    """A wider cordon that would keep what `name` means out of service without `doomed`."""
    kept = [cordon for cordon in _readable(devices.node.metadata) if cordon not in doomed]
    covered, named = devices.covered_by(kept), devices.resolve(name)
    meant = (device for device in devices.known if any(each.covers(device) for each in named))
    return next((covered[device.key] for device in meant if device.key in covered), None)


async def lift(
    kube: Kube, node: str, doomed: Sequence[Cordon] | None, *, dry_run: bool = False
) -> None:
    """With None, all of the node's, even if they cannot be read."""

    def remove(about: Metadata) -> Standing:
        if doomed is None:
            return ()
        keys = {cordon.key for cordon in doomed}
        return tuple(cordon for cordon in _readable(about) if cordon.key not in keys)

    await _update(kube, node, remove, dry_run=dry_run)


async def until_in_force(
    kube: Kube, node: str, wanted: Sequence[Cordon], *, patience: float
) -> NodeDevices:
    """Ends early once the agent has reported each cordon, and offers nothing that they cover."""
    deadline = time.monotonic() + patience
    while True:
        devices = await NodeDevices.read(kube, node)
        if not why_not_in_force(devices, wanted) or time.monotonic() > deadline:
            return devices
        await asyncio.sleep(_POLL_SECONDS)


def why_not_in_force(devices: NodeDevices, wanted: Sequence[Cordon]) -> str:
    if offered := devices.still_offered(wanted):
        return (
            f"node {devices.name} still offers {short_list(offered)}, so its agent is down or too "
            "old for cordons; see `drayard doctor`"
        )
    reported = devices.reported
    if unseen := [str(cordon) for cordon in wanted if not any(map(cordon.covers, reported))]:
        return (
            f"the agent of node {devices.name} has not reported {short_list(unseen)}, so it or the "
            "device is away; the cordon holds when they are back"
        )
    return ""


async def _update(
    kube: Kube, node: str, change: Callable[[Metadata], Standing], *, dry_run: bool
) -> None:
    """Two operators may write at once, so the write names the version that it was decided on."""
    while True:
        about = (await kube.get(NODES, node)).metadata
        text = cordons.encode(change(about))
        if text == about.annotations.get(cordons.ANNOTATION):
            return
        patch = {
            "resourceVersion": about.resource_version,
            "annotations": {cordons.ANNOTATION: text},
        }
        try:
            await kube.patch(NODES, node, {"metadata": patch}, dry_run=dry_run)
        except Conflict:
            continue
        return


def _readable(node: Metadata) -> Standing:
    if (found := cordons.read(node)) is cordons.UNREADABLE:
        raise Problem(
            f"the annotation {cordons.ANNOTATION} of node {node.name} cannot be read, so all its "
            "devices count as cordoned; use the version of Drayard that wrote it, or remove it "
            f"with `drayard uncordon {node.name} --all`"
        )
    return found.cordons
