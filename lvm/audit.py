"""Do the volumes and their mounts agree with the ledger and the LogicalVolumes?"""

from collections.abc import Iterator, Sequence

from dra.base.errors import Problem
from dra.cdi import Specs
from dra.driver import Folders, Site
from dra.host import mounts
from dra.host.machine import Host
from dra.host.programs import ProgramMissing
from dra.ledger import Record
from lvm import DRIVER, offer, scratch
from lvm.api import io_limits
from lvm.api.logicalvolume import LOGICAL_VOLUMES
from lvm.api.tags import PERSISTENT
from lvm.backend import blocks, mappings
from lvm.backend.command import Lvm
from lvm.backend.init_markers import UNFINISHED_COPIES, InitMarkers
from lvm.backend.report import Report
from lvm.config import StorageConfig
from lvm.csi import inline, targets
from lvm.plan import Plan


async def faults(site: Site, config: StorageConfig, held: Sequence[Record[Plan]]) -> list[str]:
    host, folders = site.host, site.folders
    try:
        report = await Lvm(host, lambda: config).report()
    except ProgramMissing:
        report = Report()
    planned = {volume.name for record in held for volume in record.state.volumes}
    return [
        *_leaked_volumes(folders, report, planned),
        *_leaked_files(host, folders, report, planned),
        *_leaked_keys(host, planned),
        *_missing(site, report, held),
        *_unlimited(site, report, held),
        *_unfinished_copies(host, folders, report),
        *_unfinished_disks(folders, report),
        *await _orphans(site, config, report),
        *await _datasets(site, report),
    ]


def _leaked_volumes(folders: Folders, report: Report, planned: set[str]) -> Iterator[str]:
    for volume in report.volumes():
        if not volume.own_tags:
            continue
        owner = volume.own_tags.owner
        if volume.kind == "scratch" and volume.name not in planned:
            yield f"volume {volume} was made for claim {owner}, which the ledger does not hold"
        if volume.kind == "inline" and inline.pod_is_gone(folders.kubelet, owner):
            yield f"volume {volume} was made for pod {owner}, which the kubelet does not have"
        if volume.kind == "padding" and not report.named(owner):
            yield f"volume {volume} was made to grow {owner}, which is gone"
        if report.named(volume.name)[0] != volume:
            yield f"volume {volume.name} exists in more than one group"


def _leaked_files(host: Host, folders: Folders, report: Report, planned: set[str]) -> Iterator[str]:
    folder = scratch.mount_folder(folders.state)
    for name in host.list(folder):
        if name not in planned:
            yield f"mount point {folder / name} belongs to no claim in the ledger"
        elif len(mounts.at(host, folder / name)) > 1:
            yield f"{folder / name} is mounted more than once"
    folder = targets.staging_folder(folders.state)
    for name in host.list(folder):
        yield f"mount point {folder / name} was left by an unfinished read-only mount"
    for name in sorted(InitMarkers(host, folders.state).names() - planned):
        if not report.named(name):
            yield f"volume {name} is gone, but its init marker is left in unfinished-volumes/"


def _leaked_keys(host: Host, planned: set[str]) -> Iterator[str]:
    for name in sorted(mappings.names(host) - planned):
        if not mappings.is_open(host, name) or not targets.mounts_of(host, mappings.path(name)):
            yield f"volume {name} is unlocked as {mappings.path(name)}, and no pod has it"


def _unlimited(site: Site, report: Report, held: Sequence[Record[Plan]]) -> Iterator[str]:
    from lvm.backend import cgroups  # the agent imports this module, and most never need that one

    given = Specs(site.host, site.folders.cdi, DRIVER).uids()
    for record in (record for record in held if record.claim.uid in given):
        for allocation, planned in zip(record.claim.allocations, record.state.volumes, strict=True):
            limits = io_limits.consumed(allocation.consumed)
            for volume in report.named(planned.name) if limits else ():
                number = blocks.number(site.host.path(mappings.device(volume)))
                if number is None or not cgroups.are_all_limited(site.host, number, limits):
                    yield f"claim {record.claim} has {limits}, and io.max lacks that for {volume}"


def _missing(site: Site, report: Report, held: Sequence[Record[Plan]]) -> Iterator[str]:
    """A claim has its volumes once it has a CDI spec. Until then, its prepare may be failing."""
    given = Specs(site.host, site.folders.cdi, DRIVER).uids()
    for record in (record for record in held if record.claim.uid in given):
        folder = scratch.mount_folder(site.folders.state)
        for shared in record.state.datasets:
            present = mounts.at(site.host, folder / shared.name)
            if not any(copy.seal for copy in report.named(shared.copy)):
                yield f"claim {record.claim} was given {shared.copy}, which is no sealed copy"
            elif not present or not present[-1].filesystem_read_only:
                yield f"claim {record.claim} was given {shared.copy}, and has no read-only mount"
        for planned in record.state.scratch:
            point = folder / planned.name
            if not report.named(planned.name):
                yield f"claim {record.claim} was given volume {planned.name}, which is gone"
            elif planned.settings.encrypted and not mappings.is_open(site.host, planned.name):
                yield f"claim {record.claim} was given volume {planned.name}, whose key is gone"
            elif planned.settings.content != "block" and not mounts.at(site.host, point):
                yield f"claim {record.claim} was given {point}, where nothing is mounted"


def _unfinished_copies(host: Host, folders: Folders, report: Report) -> Iterator[str]:
    markers = InitMarkers(host, folders.state, UNFINISHED_COPIES)
    for name in sorted(markers.names()):
        if any(map(markers.of, report.named(name))):
            yield f"volume {name} was being copied, and was left halfway"
        else:
            yield f"no copy {name} was made, but its init marker is left in {UNFINISHED_COPIES}/"
    for volume in report.volumes():
        if volume.own_tags and volume.suspended:
            yield f"volume {volume} is suspended, as by a killed snapshot, so its I/O hangs"


def _unfinished_disks(folders: Folders, report: Report) -> Iterator[str]:
    from lvm.disks import history  # the agent imports this module, and most never need that one

    for volume in report.volumes():
        if volume.own_pool and not volume.is_pool:
            yield f"volume {volume} was to become a thin pool, and was left halfway"
    try:
        rules = history.load(folders.state)
    except Problem as error:
        yield str(error)
        return
    for group, rule in rules.items():
        for disk in rule.labels:
            yield f"disk {disk} was being taken for volume group {group}, and has not joined it"


async def _orphans(site: Site, config: StorageConfig, report: Report) -> list[str]:
    if not any(volume.kind in (PERSISTENT, "snapshot") for volume in report.volumes()):
        return []
    logical_volumes = await site.kube.list(
        LOGICAL_VOLUMES, fields=f"spec.nodeName={site.node_name}"
    )
    return [
        f"volume {orphan.volume_group}/{orphan.name} was made for the PVC {orphan.claim}, and no "
        "LogicalVolume names it; see `drayard volume orphans`"
        for orphan in offer.node_account(config, report, logical_volumes).orphans
    ]


async def _datasets(site: Site, report: Report) -> list[str]:
    from lvm.datasets import audit  # the agent imports this module, and most never need that one

    has_copies = any(volume.dataset for volume in report.volumes())
    on_node = f"spec.nodeName={site.node_name}"
    logical_volumes = await site.kube.list(LOGICAL_VOLUMES, fields=on_node) if has_copies else ()
    return list(audit.faults(site, report, logical_volumes))
