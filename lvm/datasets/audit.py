"""Do the copies of Datasets agree with their mounts and their LogicalVolumes?"""

from collections.abc import Iterable, Iterator

from dra.driver import Site
from dra.host import mounts
from lvm.api.logicalvolume import LogicalVolume
from lvm.backend.report import Report
from lvm.datasets.copies import mount_folder


def faults(site: Site, report: Report, logical_volumes: Iterable[LogicalVolume]) -> Iterator[str]:
    folder = mount_folder(site.folders.state)
    named = {logical_volume.spec.volume_id for logical_volume in logical_volumes}
    copies = {volume.name: volume for volume in report.volumes() if volume.dataset}
    for name in site.host.list(folder):
        present = mounts.at(site.host, folder / name)
        if name not in copies:
            yield f"mount point {folder / name} belongs to no copy of a Dataset"
        elif len(present) > 1:
            yield f"{folder / name} is mounted more than once"
        elif present and copies[name].seal and not present[0].filesystem_read_only:
            yield f"volume {copies[name]} is sealed, and {folder / name} is writable"
    for volume in copies.values():
        if volume.dataset and volume.name not in named:
            yield (
                f"volume {volume} is a copy of Dataset {volume.dataset.key}, and no LogicalVolume "
                "names it; see that the controller runs, which adopts or removes it"
            )
