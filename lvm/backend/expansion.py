"""Growing a logical volume, so that its pod never sees what an earlier tenant left."""

from dra.base.errors import Invalid, Problem
from lvm.api.tags import VolumeTags
from lvm.backend import capacity
from lvm.backend.report import Volume
from lvm.backend.volumes import CreateRequest, Volumes, padding_name
from lvm.config import DeviceClass


async def grow(volumes: Volumes, volume: Volume, size: int, *, block: bool) -> None:
    volume.check_understood()
    device_class = volumes.config().class_at(volume.place)
    if not device_class:
        raise Problem(
            f"{volume} cannot grow, because no device class names {volume.place}; "
            "add one under device-classes"
        )
    volumes.check_in_service(device_class)
    block = block and not volume.encryption  # through its key, old bytes are noise
    if block and not volume.pool:
        await _grow_onto_zeros(volumes, volume, size, device_class)
        return
    async with volumes.lvm.group_lock(volume.group):
        report = await volumes.report_cache.fresh()
        more = capacity.admit(device_class, report, size - volume.size, block=block)
        with volumes.report_cache.changing():
            await volumes.lvm.extend(volume, volume.size + more)


async def _grow_onto_zeros(
    volumes: Volumes, volume: Volume, size: int, device_class: DeviceClass
) -> None:
    """A running pod sees new extents at once, so they are wiped first, as another volume."""
    last = (await volumes.lvm.segments(volume))[-1]
    if last.type not in ("linear", "striped"):
        raise Invalid(
            f"{volume} is a {last.type} block volume, whose new extents cannot be wiped before "
            "its pod sees them; copy its data to a larger volume"
        )
    own_tags = VolumeTags("padding", volume.name, "block")
    request = CreateRequest(
        padding_name(volume.name), own_tags, device_class.name, size - volume.size
    )
    padding = await volumes.find(request.name)
    if padding and padding.kind != "padding":
        padding.check_understood()
        raise Problem(
            f"{volume} cannot grow, because {padding} is in the way; rename it with lvrename"
        )
    if padding and (padding.unknown_tags or padding.size < request.size):
        await volumes.remove(padding)
        padding = None
    padding = padding or await volumes.create(request, device_class, (f"--stripes={last.stripes}",))
    await volumes.activate(padding)
    await volumes.initializer.wipe(padding)
    extents = [extent for part in await volumes.lvm.segments(padding) for extent in part.extents]
    async with volumes.lvm.group_lock(volume.group):
        with volumes.report_cache.changing():
            await volumes.lvm.remove(padding)
            await volumes.init_markers.drop(padding.name)
            await volumes.lvm.extend(volume, size, onto=extents)
