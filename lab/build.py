"""Builds deploy/Containerfile with buildah, on a base made from Debian's packages."""

import os
import shutil
import tempfile
from pathlib import Path

from lab import debian, layout, tools
from lab.oci import Image
from lab.programs import Word, run, say

SUITE = "trixie"
BASE = f"localhost/debian:{SUITE}"
NAME = "localhost/drayard:built"
_STORAGE = layout.CACHE / "buildah"
_OUTPUT = layout.CACHE / "image"

# In these namespaces, an interrupted build leaves no mount and no process.
_PRIVATELY = ("unshare", "--mount", "--pid", "--fork", "--kill-child", "--mount-proc")
_CERTIFICATES = Path("/etc/ssl/certs/ca-certificates.crt")


def buildah(*arguments: Word) -> str:
    folders = (f"--root={_STORAGE}/root", f"--runroot={_STORAGE}/run", "--storage-driver=overlay")
    return run(*_PRIVATELY, "buildah", *folders, *arguments)


def build() -> None:
    tools.once(_STORAGE, BASE, lambda _: _make_base())
    say("building deploy/Containerfile")
    # Lent, so that the build gets through this machine's proxies and the image keeps none of it.
    settings = _STORAGE / "pip.conf"
    index = f"index-url = {url}\n" if (url := os.environ.get("PIP_INDEX_URL")) else ""
    settings.write_text(f"[global]\ncert = /run/certificates\n{index}")
    lent = [
        f"--volume={_CERTIFICATES}:/run/certificates:ro",
        f"--volume={settings}:/etc/pip.conf:ro",
    ]
    buildah(
        *("build", "--isolation=chroot", "--pull-never", "--layers", f"--build-arg=BASE={BASE}"),
        *lent,
        f"--ignorefile={layout.CHECKOUT}/deploy/Containerfile.dockerignore",
        *("--file", layout.CHECKOUT / "deploy/Containerfile", "--tag", NAME, layout.CHECKOUT),
    )
    shutil.rmtree(_OUTPUT, ignore_errors=True)
    buildah("push", "--disable-compression", NAME, f"dir:{_OUTPUT}")


def image() -> Image:
    """The last one built."""
    return Image.from_folder(_OUTPUT)


def _make_base() -> None:
    say(f"making a Debian {SUITE} base image with mmdebstrap")
    with tempfile.TemporaryDirectory() as scratch:
        root = Path(scratch, "root.tar")
        run(
            *(*_PRIVATELY, "mmdebstrap", "--variant=apt", f"--keyring={debian.KEYRING}"),
            *(f"--dpkgopt=path-exclude=/usr/share/{name}/*" for name in ("doc", "man", "locale")),
            "--dpkgopt=force-unsafe-io",
            '--aptopt=Acquire::Languages "none"',
            *(SUITE, root, f"deb {debian.mirror()} {SUITE} main"),
        )
        container = buildah("from", "scratch").strip()
        buildah("add", container, root, "/")
        buildah("commit", "--rm", container, BASE)


def root() -> Path:
    """The files of the last image built."""
    layers = image().layers

    def unpack(folder: Path) -> None:
        for layer in layers:
            run("tar", "-C", folder, "--exclude=.wh.*", "-xf", layer.path)

    return tools.once(layout.CACHE / "image-root", layers, unpack)
