"""The CDI spec of NVIDIA's container toolkit, which lists the libraries and hooks of its GPUs.

It goes stale when the driver is upgraded or the GPUs are renumbered, and a runtime that meets a
missing file fails the container for good. So it is checked before each use.
"""

import re
from collections.abc import Iterator
from pathlib import Path

from dra import documents, schema
from dra.errors import Invalid, Problem
from dra.host.tree import Tree
from dra.kube.objects import Struct
from gpu.unit import Gpu

KIND = "nvidia.com/gpu"
_STATIC_FOLDER = Path("/etc/cdi")
_MAX_BYTES = 8 << 20


class _File(Struct, frozen=True):
    path: str = ""
    host_path: str = ""


class _Edits(Struct, frozen=True):
    device_nodes: tuple[_File, ...] | None = None
    mounts: tuple[_File, ...] | None = None
    hooks: tuple[_File, ...] | None = None

    @property
    def paths(self) -> list[str]:
        files = (*(self.device_nodes or ()), *(self.mounts or ()), *(self.hooks or ()))
        return [path for file in files if (path := file.host_path or file.path).startswith("/")]


class _Entry(Struct, frozen=True):
    name: str
    container_edits: _Edits = _Edits()


class _Spec(Struct, frozen=True):
    devices: tuple[_Entry, ...] = ()
    container_edits: _Edits = _Edits()


class Toolkit:
    """One look at the specs."""

    def __init__(self, tree: Tree, cdi_folder: Path) -> None:
        self._tree = tree
        self._cure = f"run on the node: nvidia-ctk cdi generate --output={cdi_folder}/nvidia.yaml"
        self._unreadable: list[str] = []
        # As in the runtimes, the second folder counts only for what the first lacks.
        self._folders = [
            dict(self._specs(cdi_folder, cdi_folder)),
            dict(self._specs(tree.path(_STATIC_FOLDER), _STATIC_FOLDER)),
        ]

    def device_id(self, gpu: Gpu) -> str:
        """The toolkit's name for the GPU, if a container can start with it."""
        source, spec, entry = self._entry(gpu)
        own = entry.container_edits.paths
        for path in (*own, *spec.container_edits.paths):
            if not self._tree.exists(path):
                raise Problem(f"{gpu}: {source} lists {path}, which is missing; {self._cure}")
        listed = {match[0] for path in own if (match := re.search(r"/dev/nvidia\d+$", path))}
        if gpu.nodes and listed != set(gpu.nodes):
            raise Problem(
                f"{gpu} is {gpu.nodes[0]}, but {source} gives it "
                f"{', '.join(sorted(listed)) or 'no such node'}; {self._cure}"
            )
        return f"{KIND}={gpu.uuid}"

    def _entry(self, gpu: Gpu) -> tuple[Path, _Spec, _Entry]:
        for specs in self._folders:
            found = [
                (source, spec, entry)
                for source, spec in specs.items()
                for entry in spec.devices
                if entry.name == gpu.uuid
            ]
            if len(found) > 1:
                raise Problem(
                    f"{gpu}: both {found[0][0]} and {found[1][0]} define {KIND}={gpu.uuid}, "
                    "so the runtime takes neither; remove one"
                )
            if found:
                return found[0]
        unreadable = "".join(f" ({reason})" for reason in self._unreadable)
        raise Problem(
            f"{gpu}: no CDI spec defines {KIND}={gpu.uuid}{unreadable}; "
            f"install the NVIDIA Container Toolkit, and {self._cure}"
        )

    def _specs(self, folder: Path, shown: Path) -> Iterator[tuple[Path, _Spec]]:
        for file in sorted(folder.glob("*")):
            # Drivers write one spec a claim here, and none of those can be the toolkit's.
            if file.suffix not in (".json", ".yaml") or "-claim_" in file.name:
                continue
            source = shown / file.name
            try:
                data = documents.read(file, limit=_MAX_BYTES)
                document = documents.parse(data, source=str(source), limit=_MAX_BYTES)
                if isinstance(document, dict) and document.get("kind") == KIND:
                    yield source, schema.convert(document, _Spec, source=str(source))
            except Invalid as error:
                self._unreadable.append(str(error))
