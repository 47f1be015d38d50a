"""The driver's work on the node and its links that no pod waits for."""

from collections.abc import Callable

from cni.api.merge import Merged
from cni.attach import vfs
from cni.config import Config
from cni.discovery import node_labels
from cni.discovery.facts import Held
from cni.discovery.offer import Offer, lost_guarantees
from cni.discovery.watch import Watch
from dra.base.tasks import Changes, Latest, Signal
from dra.driver import Context
from dra.host.machine import Host
from dra.kube.objects import NODES, Metadata

_CLEAR_VFS_SECONDS = 30


async def keep_vfs(
    host: Host, watch: Watch, config: Latest[Config], ledger: Signal, held: Callable[[], Held]
) -> None:
    """Make the functions that the config asks for, and clear those that came back unclean."""
    async for _ in Changes(watch.host_links, config, ledger, every=_CLEAR_VFS_SECONDS):
        found = await watch.host_links.get()
        for pf, count in vfs.lacking(found, config.value).items():
            # Some drivers reset the NIC for this, and one that is to move must have no VFs.
            holding = held().nics.get(pf.id)
            if not holding or holding.terms.type == "sriov":
                await vfs.create(host, pf, count)
                await watch.refresh()
        for pf, vf in vfs.uncleared(found):
            if not any(vf.topology.pci_address in nic.vfs for nic in held().nics.values()):
                await vfs.clear_again(host, pf, vf)


async def remove_returned_children(host: Host, watch: Watch) -> None:
    async for _ in Changes(watch.host_links):
        if (found := await watch.host_links.get()).returned_children:
            from cni.attach import ipoib

            await ipoib.remove_returned(host, found)


async def label_node(context: Context, offer: Latest[Offer], merged: Latest[Merged]) -> None:
    async for _ in Changes(offer, context.node):
        current, node = await offer.get(), await context.node.get()
        if patch := node_labels.patch_for(node, current, merged.value.objects):
            await context.kube.patch(NODES, context.node_name, {"metadata": patch})


async def warn_of_config(context: Context, offer: Latest[Offer]) -> None:
    """One event for each guarantee of bandwidth that the config gives up."""
    # `kubectl describe node` finds a Node's events by its name in the place of a UID.
    node, said = Metadata(name=context.node_name, uid=context.node_name), set[str]()
    async for _ in Changes(offer):
        current = await offer.get()
        warnings = set(lost_guarantees(current.carried, current.nics))
        for warning in sorted(warnings - said):
            await context.events.send(NODES, node, "BandwidthNotGuaranteed", warning)
        said = warnings
