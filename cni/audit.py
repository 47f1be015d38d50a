"""Does the host agree with the ledger, and does it have what this driver needs?"""

import asyncio
from collections import defaultdict
from collections.abc import AsyncIterator, Iterator, Sequence

from cni import DRIVER
from cni.attach import namespaces, shaping, vlans
from cni.attach.journal import Entry, Journal
from cni.attach.wiring import target_of
from cni.claims.plan import Plan
from cni.config import Config
from cni.discovery import readiness, survey
from cni.nri.plugin import CURE
from cni.runtime.plugins import Plugins
from cni.runtime.verbs import Verbs
from dra.cdi import Specs
from dra.driver import Finding, Folders
from dra.errors import Problem
from dra.host.machine import Host
from dra.ledger import Record


async def prerequisites(host: Host, config: Config) -> AsyncIterator[Finding]:
    socket = config.cni.nri_socket
    try:
        _, writer = await asyncio.open_unix_connection(host.path(socket))
        writer.close()
        yield Finding("NRI", "ok", f"the container runtime listens at {socket}")
    except PermissionError:
        yield Finding("NRI", "skipped", f"only root can reach {socket}", "run this as root")
    except OSError as error:
        yield Finding("NRI", "failed", f"{socket}: {error.strerror}", CURE)
    ready = await readiness.probe(Plugins(host, lambda: config.cni), config)
    folders = ", ".join(config.cni.bin_dirs)
    if missing := [name for name in ("macvlan", "host-device") if name not in ready.plugins]:
        cure = "install the CNI reference plugins, or set cni.bin-dirs"
        yield Finding("CNI plugins", "warning", f"{folders} lacks {' and '.join(missing)}", cure)
    else:
        yield Finding("CNI plugins", "ok", f"{folders} has {', '.join(ready.plugins)}")
    for name, obstacle in ready.networks.items():
        if obstacle:
            cure = "ignore this on a node that is not meant to have the network"
            yield Finding(f"network {name}", "warning", obstacle, cure)


async def faults(
    host: Host, config: Config, folders: Folders, held: Sequence[Record[Plan]]
) -> AsyncIterator[str]:
    journal = Journal(host, folders)
    journal.load()
    entries = journal.entries
    for uid in sorted(journal.damaged):
        yield f"the journal entry of claim {uid} cannot be read"
    for uid in sorted(entries.keys() - {record.claim.uid for record in held}):
        yield f"claim {entries[uid].record.claim} has interfaces in the journal, but no record"
    for uid in sorted(Specs(host, folders.cdi, DRIVER).uids() - journal.damaged):
        if uid not in entries or not entries[uid].done:
            yield f"the gate of claim {uid} is open, but its interfaces are not attached"
    for fault in _twice(held):
        yield fault
    verbs = Verbs(Plugins(host, lambda: config.cni))
    for entry in entries.values():
        async for fault in _of_sandbox(host, verbs, entry):
            yield f"claim {entry.record.claim}: {fault}"
    used = {vlans.ours(wire.attachment) for entry in entries.values() for wire in entry.wires}
    for link in (await survey.look(host, config)).links:
        if link.is_ours and link.name not in used:
            yield f"the VLAN link {link.name} serves no pod"


def _twice(held: Sequence[Record[Plan]]) -> Iterator[str]:
    holders = defaultdict(list)
    for record in held:
        for attachment in record.state.attachments:
            vfs = (f"the VF {port.vf.id}" for port in attachment.ports if port.vf)
            for thing in (*(f"the address {one}" for one in attachment.addresses), *vfs):
                holders[thing].append(str(record.claim))
    for thing, claims in holders.items():
        if len(claims) > 1:
            yield f"{thing} is handed out twice: {', '.join(claims)}"


async def _of_sandbox(host: Host, verbs: Verbs, entry: Entry) -> AsyncIterator[str]:
    with namespaces.held(host, entry.sandbox.netns) as netns:
        if not netns:
            yield f"the sandbox of {entry.sandbox} is gone, but its interfaces are not released"
            return
        inside = await namespaces.names_in(host, netns)
    for wire in entry.wires if entry.done else ():
        attachment = wire.attachment
        shaped = {shaping.ifb_of(name) for name, _ in attachment.limits}
        for name in sorted((attachment.names | shaped) - inside):
            yield f"the pod {entry.sandbox} lacks its link {name}"
        try:
            await verbs.check(attachment.chain, target_of(entry, wire), wire.result)
        except Problem as error:
            yield str(error)
