"""The LVM tags that mark a volume as Drayard's. They travel with the disk, unlike any file."""

import re
from collections.abc import Iterable
from typing import Literal

import msgspec

from lvm.sizes import Content

_PREFIX = "drayard.io/"
_FORMAT = "1"

Kind = Literal["scratch", "inline", "lasting", "padding"]


class Label(msgspec.Struct, frozen=True):
    kind: Kind
    owner: str
    """The claim's UID, the pod's UID, the PVC's `namespace/name`, or the volume that it pads."""
    content: Content
    birth: str = ""
    """Random, so that a note about one volume is never taken for another of the same name."""


def write(label: Label) -> list[str]:
    values = {"format": _FORMAT, **msgspec.structs.asdict(label)}
    return [f"{_PREFIX}{key}={re.sub(r'[^-A-Za-z0-9_./]', '_', v)}" for key, v in values.items()]


def read(tags: Iterable[str]) -> Label | None:
    """None for a volume that is not ours, or that a later format describes."""
    pairs = (tag.removeprefix(_PREFIX).partition("=") for tag in tags if tag.startswith(_PREFIX))
    values = {key: value for key, _, value in pairs}
    try:
        return msgspec.convert(values, Label) if values.get("format") == _FORMAT else None
    except msgspec.ValidationError:
        return None
