"""Which of a Dataset's copies on one node are worth keeping. No I/O."""

from collections.abc import Sequence
from dataclasses import dataclass

from lvm.api.logicalvolume import DatasetReference, LogicalVolume


@dataclass(frozen=True)
class Copies:
    current: LogicalVolume | None
    """That of the present spec."""
    published: LogicalVolume | None
    """The one that new pods get."""
    superseded: tuple[LogicalVolume, ...]


def reference(copy: LogicalVolume) -> DatasetReference:
    assert copy.spec.dataset
    return copy.spec.dataset


def is_sealed(copy: LogicalVolume) -> bool:
    return copy.status.copy_state == "Sealed" and copy.phase != "Lost"


def sort_out(copies: Sequence[LogicalVolume], revision: str) -> Copies:
    """A filled copy of an earlier spec serves until a later one is sealed."""
    matching = (copy for copy in copies if reference(copy).revision == revision)
    current = max(matching, key=_progress, default=None)
    if current and is_sealed(current):
        return Copies(current, current, tuple(copy for copy in copies if copy is not current))
    published = max(filter(is_sealed, copies), key=_generation, default=None)

    def may_serve(copy: LogicalVolume) -> bool:
        is_filled = copy.spec.filled and copy.status.copy_state != "Interrupted"
        is_later = not published or _generation(copy) > _generation(published)
        return copy is published or (is_filled and is_later)

    superseded = (copy for copy in copies if copy is not current and not may_serve(copy))
    return Copies(current, published, tuple(superseded))


def _generation(copy: LogicalVolume) -> int:
    return reference(copy).generation


def _progress(copy: LogicalVolume) -> tuple[bool, bool, bool, str]:
    return is_sealed(copy), copy.spec.filled, bool(copy.spec.fill_pod), copy.metadata.name
