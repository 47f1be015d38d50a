"""Container images as OCI archives, which is how they reach a node when there is no registry."""

import hashlib
import io
import json
import tarfile
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

MEDIA = "application/vnd.oci.image"


@dataclass(frozen=True)
class Layer:
    """An uncompressed tar file."""

    path: Path
    digest: str

    @classmethod
    def of(cls, path: Path) -> Self:
        with path.open("rb") as file:
            return cls(path, f"sha256:{hashlib.file_digest(file, 'sha256').hexdigest()}")


@dataclass(frozen=True)
class Image:
    settings: dict[str, Any]
    layers: tuple[Layer, ...]

    @classmethod
    def from_folder(cls, folder: Path) -> Self:
        """Read what `buildah push` writes to `dir:FOLDER`."""

        def blob(descriptor: dict[str, str]) -> Path:
            return folder / descriptor["digest"].removeprefix("sha256:")

        manifest = json.loads((folder / "manifest.json").read_text())
        layers = tuple(Layer(blob(layer), layer["digest"]) for layer in manifest["layers"])
        return cls(json.loads(blob(manifest["config"]).read_text())["config"], layers)

    def save(self, path: Path, name: str, *, leave_out: Collection[Layer] = ()) -> Path:
        """Write an archive. Layers that its reader already has may be left out."""
        with tarfile.open(path, "w") as archive:

            def add(file_name: str, data: bytes) -> None:
                header = tarfile.TarInfo(file_name)
                header.size = len(data)
                archive.addfile(header, io.BytesIO(data))

            def add_blob(kind: str, document: dict[str, Any]) -> dict[str, Any]:
                data = json.dumps(document).encode()
                digest = f"sha256:{hashlib.sha256(data).hexdigest()}"
                add(_blob_name(digest), data)
                return _descriptor(f"{kind}.v1+json", digest, len(data))

            for layer in self.layers:
                if layer not in leave_out:
                    archive.add(layer.path, _blob_name(layer.digest))
            config = {
                "architecture": "amd64",
                "os": "linux",
                "config": self.settings,
                "rootfs": {"type": "layers", "diff_ids": [layer.digest for layer in self.layers]},
            }
            manifest = {
                "schemaVersion": 2,
                "config": add_blob("config", config),
                "layers": [
                    _descriptor("layer.v1.tar", layer.digest, layer.path.stat().st_size)
                    for layer in self.layers
                ],
            }
            entry = add_blob("manifest", manifest)
            entry["annotations"] = {"io.containerd.image.name": name}
            add("index.json", json.dumps({"schemaVersion": 2, "manifests": [entry]}).encode())
            add("oci-layout", b'{"imageLayoutVersion": "1.0.0"}')
        return path


def _blob_name(digest: str) -> str:
    return f"blobs/{digest.replace(':', '/')}"


def _descriptor(kind: str, digest: str, size: int) -> dict[str, Any]:
    return {"mediaType": f"{MEDIA}.{kind}", "digest": digest, "size": size}
