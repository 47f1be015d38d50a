"""A Region document, whose `flavors` section chooses among flavors and adds what they lack."""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any, Literal

from msgspec.structs import replace

from dra.errors import Invalid
from dra.schema import Section, convert, suggest
from drayard.flavors.flavor import Count, Flavor, Gpus, Text, check_size

KIND = "Region"
_PATH = ("spec", "openstack", "compute", "flavors")


class _Gpu(Section, frozen=True):
    vendor: Text
    model: Text
    count: Count
    memory: str | int | None = None

    def __post_init__(self) -> None:
        check_size("memory", None if self.memory is None else str(self.memory))


class _Named(Section, frozen=True):
    id: Text | int
    """OpenStack's stock flavors have the ids 1 to 5."""


class _Included(_Named, frozen=True):
    baremetal: bool | None = None
    gpu: _Gpu | None = None


class Region(Section, frozen=True):
    policy: Literal["ExcludeAll", "IncludeAll"]
    include: tuple[_Included, ...] = ()
    exclude: tuple[_Named | str | int, ...] = ()

    def __post_init__(self) -> None:
        for id_, count in Counter(_key(one) for one in self.include).items():
            if count > 1:
                raise ValueError(f"include names the flavor {id_} twice; keep one")

    def applied(self, flavors: Sequence[Flavor], remark: Callable[[str], None]) -> list[Flavor]:
        included = {_key(one): one for one in self.include}
        excluded = set(map(_key, self.exclude))
        for id_ in sorted({*included, *excluded} - {one.id.lower() for one in flavors}):
            remark(f"the Region names the flavor {id_}, which does not exist")
        return [
            _augmented(flavor, included.get(key))
            for flavor in flavors
            if (key := flavor.id.lower()) not in excluded
            and (key in included or (self.policy == "IncludeAll" and not flavor.private))
        ]

    def own_flavors(self) -> list[Flavor]:
        """What the document alone tells: enough to choose an image."""
        ids = dict.fromkeys(str(getattr(one, "id", one)) for one in (*self.include, *self.exclude))
        return [Flavor(id_, baremetal=False) for id_ in ids]


def is_region(document: Any) -> bool:
    return isinstance(document, dict) and str(document.get("kind")).lower() == KIND.lower()


def parse(document: Any, *, source: str) -> Region:
    """The rest of a Region is another system's, and is not looked at."""
    if not is_region(document):
        raise Invalid(f"{source}: expected a document of kind {KIND}")
    section: Any = document
    for depth, key in enumerate(_PATH):
        # A misspelt key on the way must not pass for a Region that hides nothing.
        if not isinstance(section, dict) or section.get(key) is None:
            others = [str(name) for name in section] if isinstance(section, dict) else []
            near = [name for name in others if name != key and "mean" in suggest(name, [key])]
            hint = f"is {near[0]!r} misspelt?" if near else "it says which flavors are offered"
            path = ".".join(_PATH if not near else _PATH[: depth + 1])
            raise Invalid(f"{source}: {path} is missing; {hint}")
        section = section[key]
    return convert(section, Region, source=f"{source}: {'.'.join(_PATH)}")


def _key(entry: _Named | str | int) -> str:
    return str(entry.id if isinstance(entry, _Named) else entry).lower()


def _augmented(flavor: Flavor, entry: _Included | None) -> Flavor:
    if entry and entry.baremetal is not None:
        flavor = replace(flavor, baremetal=entry.baremetal)
    if entry and (gpu := entry.gpu):
        memory = None if gpu.memory is None else str(gpu.memory)
        flavor = replace(flavor, gpus=(Gpus(gpu.vendor, gpu.count, gpu.model, memory),))
    return flavor
