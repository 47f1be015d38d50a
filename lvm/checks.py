"""What `drayard doctor` asks about storage: is the node ready?"""

from dra.driver import Finding
from dra.errors import Problem
from dra.host.machine import Host
from dra.host.programs import ProgramMissing
from lvm import capacity, sizes
from lvm.command import Lvm
from lvm.config import DeviceClass, StorageConfig
from lvm.report import Report

_PACKAGES = {"blkid": "util-linux", "mkfs.ext4": "e2fsprogs", "mkfs.xfs": "xfsprogs"}


async def readiness(host: Host, config: StorageConfig) -> list[Finding]:
    if not config.device_classes:
        return [Finding("storage", "skipped", "the config has no device-classes")]
    try:
        report = await Lvm(host, lambda: config).report()
    except ProgramMissing as error:
        cure = "install lvm2 on the host, if this node is to have volumes"
        return [Finding("lvm", "warning", str(error), cure)]
    except Problem as error:
        return [Finding("lvm", "failed", str(error), "run as root, and see that `vgs` works")]
    findings = [Finding("lvm", "ok", f"volume groups: {', '.join(report.groups) or 'none'}")]
    findings += [_class_finding(one, report) for one in config.device_classes]
    if any(not capacity.absence(one, report) for one in config.device_classes):
        findings.append(_device_mapper(host))
    for program, package in _PACKAGES.items():
        if not host.which(program):
            detail, cure = f"{program} is not installed", f"install {package} on the host"
            findings.append(
                Finding(program, "warning" if program == "mkfs.xfs" else "failed", detail, cure)
            )
    return findings


def _device_mapper(host: Host) -> Finding:
    if "device-mapper" in (host.read("/proc/misc") or "").split():
        return Finding("device-mapper", "ok", "the kernel has it")
    # lvm loads the module when it first needs it, so its absence may be no fault.
    detail = "the kernel has not loaded it, and no volume can be used without it"
    return Finding("device-mapper", "warning", detail, "run `modprobe dm_mod` on the node")


def _class_finding(one: DeviceClass, report: Report) -> Finding:
    check = f"device class {one.name}"
    if lacking := capacity.absence(one, report):
        return Finding(check, "skipped", lacking)
    room = capacity.room(one, report)
    if room.trouble:
        detail, _, cure = room.trouble.partition("; ")
        return Finding(check, "failed", detail, cure or "mend the group, or the class's config")
    if one.pool and not report.groups[one.volume_group].volumes[one.pool.name].zeroes:
        detail = f"thin pool {one.place} does not zero new chunks, so block volumes are refused"
        return Finding(check, "warning", detail, f"run `lvchange --zero y {one.place}`")
    if one.thin_pool and not one.pool:
        detail = "it has a thin-pool and makes thick volumes, as it would in TopoLVM"
        return Finding(check, "warning", detail, "add `type: thin`, or drop thin-pool")
    if not room.available:
        spare = "" if one.pool else f" beyond its spare of {sizes.spell(one.spare)}"
        cure = "raise overprovision-ratio" if one.pool else "lower spare-gb"
        return Finding(check, "warning", f"{one.place} has no room{spare}", f"grow it, or {cure}")
    return Finding(check, "ok", f"{sizes.spell(room.available)} available in {one.place}")
