"""Keeping tens of thousands of objects in little memory.

Most of their parts occur again and again: a namespace, a set of labels, a device's attributes.
Each is replaced by an equal one that is held already, so never change a cached object.
"""

from typing import Any, TypeVar, cast

import msgspec
from msgspec.structs import force_setattr

from dra.kube.objects import Metadata, Object

T = TypeVar("T", bound=Object)

_LONGEST = 2048
"""Bytes of JSON. A part may stay in its slot after its objects have gone, so it must be small."""
_LAST_APPLIED = "kubectl.kubernetes.io/last-applied-configuration"
_ONE_OF_A_KIND = (Object, Metadata)
_CONTAINERS = (msgspec.Struct, dict, tuple)
_encode = msgspec.json.encode


class Compactor:
    """It remembers one part for each of a fixed number of hashes, so it never grows."""

    def __init__(self, slots: int = 1 << 16) -> None:
        self._slots: list[object] = [None] * slots

    def __call__(self, item: T) -> T:
        """An equal object, but for the copy of itself that `kubectl apply` leaves in it."""
        if _LAST_APPLIED in (annotations := item.metadata.annotations):
            rest = {key: value for key, value in annotations.items() if key != _LAST_APPLIED}
            force_setattr(item.metadata, "annotations", rest)
        try:
            return cast(T, self._shared(item))
        except RecursionError:  # a claim's opaque parameters are whatever its author wrote
            return item

    def _shared(self, part: Any) -> Any:
        if type(part) is str:
            slot = hash(part) % len(self._slots)
            if (known := self._slots[slot]) == part:
                return known
            if len(part) <= _LONGEST:
                self._slots[slot] = part
            return part
        if not isinstance(part, _CONTAINERS):
            return part
        if isinstance(part, _ONE_OF_A_KIND) or len(text := _encode(part)) > _LONGEST:
            return self._with_shared_parts(part)
        slot = hash((type(part), text)) % len(self._slots)
        # For Python 1 equals True, so the texts are compared too.
        if (known := self._slots[slot]) == part and _encode(known) == text:
            return known
        self._slots[slot] = part = self._with_shared_parts(part)
        return part

    def _with_shared_parts(self, part: Any) -> Any:
        shared = self._shared
        if isinstance(part, dict):
            return {shared(key): shared(value) for key, value in part.items()}
        if isinstance(part, tuple):
            return tuple(map(shared, part))
        for name in part.__struct_fields__:
            if value := getattr(part, name):
                force_setattr(part, name, shared(value))
            elif type(value) is dict:
                force_setattr(part, name, _EMPTY)
        return part


_EMPTY: dict[str, Any] = {}
