"""What a claim may say about a scratch volume. Pure, so that `drayard claim check` shares it."""

import re
from collections.abc import Iterable, Sequence
from pathlib import PurePosixPath
from typing import Annotated, Any, Literal

import msgspec

from dra.base import schema
from dra.base.errors import Invalid
from dra.claim import Config
from lvm.api import sizes

API_VERSION = "lvm.drayard.io/v1alpha1"
KIND = "Volume"

# None of these names a path or a device, or weakens the filesystem's crash safety.
CLAIM_MOUNT_OPTIONS = frozenset(
    {"discard", "dirsync", "lazytime", "noatime", "nodiratime", "noexec", "relatime", "sync"}
)
_FILESYSTEM_KEYS = ("fsType", "mountPath", "mountOptions")

_Id = Annotated[int, msgspec.Meta(ge=0, lt=2**31)]
_Path = Annotated[str, msgspec.Meta(max_length=1024)]


class VolumeParameters(schema.Parameters, frozen=True, omit_defaults=True):
    api_version: Literal["lvm.drayard.io/v1alpha1"]
    kind: Literal["Volume"]
    volume_mode: Literal["Filesystem", "Block"] | None = None
    fs_type: sizes.Filesystem | None = None
    mount_path: _Path | None = None
    mount_options: Annotated[tuple[str, ...], msgspec.Meta(max_length=32)] | None = None
    device_path: _Path | None = None
    owner: _Id | None = None
    group: _Id | None = None
    mode: str | int | None = None
    encrypted: bool | None = None

    def __post_init__(self) -> None:
        # kubectl reads a bare 0770 as octal and 770 as decimal, and the API keeps neither spelling.
        if isinstance(self.mode, int) or not re.fullmatch("0?[0-7]{3,4}", self.mode or "000"):
            raise ValueError('mode must be octal digits in quotes, such as "0770"')
        for key, path in (("mountPath", self.mount_path), ("devicePath", self.device_path)):
            if path is not None:
                _check_path(key, path)


class Settings(msgspec.Struct, frozen=True):
    """The merged parameters of one volume, with every default filled in."""

    content: sizes.Content
    path: str
    """Where containers find it."""
    owner: int = 0
    group: int = 0
    mode: int = 0o755
    mount_options: tuple[str, ...] = ()
    encrypted: bool = False
    """With a random key that only the kernel has."""


def resolve(configs: Sequence[Config], *, request: str, size: int | None = None) -> Settings:
    """Check and merge the configs that cover `request`, which asks for `size` bytes."""
    try:
        settings = _settings(_merge(configs), request.partition("/")[0])
    except Invalid as error:
        raise Invalid(f"request {request}: {error}") from error
    minimum = sizes.MINIMUM[settings.content]
    if size is not None and settings.content in ("xfs", "btrfs") and size < minimum:
        raise Invalid(
            f"request {request}: {settings.content} needs {sizes.spell(minimum)} and the size is "
            f"{sizes.spell(size)}; ask for more, or use ext4"
        )
    return settings


def dataset_path(configs: Sequence[Config], *, request: str) -> str:
    """Where containers find the Dataset of `request`. A sealed copy has nothing else to set."""
    path = resolve(configs, request=request).path
    for key in msgspec.to_builtins(_merge(configs)):
        if key not in ("apiVersion", "kind", "mountPath"):
            raise Invalid(
                f"request {request}: {key} does not apply to a dataset, which takes only "
                "mountPath; drop it, or list the config's other requests under `requests`"
            )
    return path


def check_apart(volumes: Iterable[Settings]) -> None:
    """Refuse two volumes of one claim at one path, where one would hide the other."""
    seen = set()
    for volume in volumes:
        if volume.path in seen:
            raise Invalid(
                f"two volumes would be at {volume.path}; give each request a config with its own "
                "mountPath or devicePath"
            )
        seen.add(volume.path)


def _merge(configs: Sequence[Config]) -> VolumeParameters:
    trusted: dict[str, Any] = {}
    claimed: dict[str, Any] = {}
    for config in configs:
        source = "the DeviceClass's parameters" if config.trusted else "parameters"
        parsed = schema.convert(config.parameters, VolumeParameters, source=source)
        (trusted if config.trusted else claimed).update(msgspec.to_builtins(parsed))
    for option in claimed.get("mountOptions", ()):
        if option not in CLAIM_MOUNT_OPTIONS:
            raise Invalid(
                f"mountOptions: only a DeviceClass may set {option[:64]!r}; a claim may set "
                + ", ".join(sorted(CLAIM_MOUNT_OPTIONS))
            )
    for key, value in trusted.items():
        if claimed.get(key, value) != value:
            raise Invalid(f"{key}: the DeviceClass sets it to {value}; drop it from the claim")
    merged = {"apiVersion": API_VERSION, "kind": KIND, **claimed, **trusted}
    foreign = _FILESYSTEM_KEYS if merged.get("volumeMode") == "Block" else ("devicePath",)
    for key in foreign:
        if key in merged:
            mode = "Block" if key == "devicePath" else "Filesystem"
            raise Invalid(f"{key} goes only with volumeMode: {mode}; set that, or drop {key}")
    return msgspec.convert(merged, VolumeParameters)


def _settings(given: VolumeParameters, request: str) -> Settings:
    block = given.volume_mode == "Block"
    default_path = f"/dev/volumes/{request}" if block else f"/volumes/{request}"
    default_mode = "660" if block else "755" if given.group is None else "2775"
    return Settings(
        content="block" if block else given.fs_type or "ext4",
        path=str(PurePosixPath(given.device_path or given.mount_path or default_path)),
        owner=given.owner or 0,
        group=given.group or 0,
        mode=int(str(given.mode or default_mode), 8),
        mount_options=given.mount_options or (),
        encrypted=bool(given.encrypted),
    )


def _check_path(key: str, text: str) -> None:
    parts = PurePosixPath(text).parts
    if len(parts) < 2 or parts[0] != "/" or ".." in parts or not text.isprintable():
        raise ValueError(f"{key} must be an absolute path below /, with no '..', such as /scratch")
    if parts[1] in ("proc", "sys") or parts[1:] == ("dev",):
        raise ValueError(f"{key} cannot cover the container's /{parts[1]}; choose another path")
