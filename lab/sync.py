"""Puts changed code into the running cluster as one more layer of the image, with no build."""

import hashlib
import shutil
import tempfile
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from lab import build, images, layout, locks, release
from lab.agents import Agent, Controller
from lab.machines import machine
from lab.oci import Layer
from lab.programs import LabError, attempt, run, say, side_by_side

AGENT_PACKAGES = ("agent", "cni", "dra", "gpu", "lvm")
PACKAGES = (*AGENT_PACKAGES, "drayard")
FOLDERS = (*PACKAGES, "deploy/chart")
_STATE = layout.RUN / "synced"
_ENTRY_POINTS = """
import agent.process, drayard.cli.agent, drayard.cli.controller, drayard.controller.process
from drayard.controller import wiring
wiring.choose(list(wiring.FEATURES), ())
"""


def _copy(source: Path, target: Path) -> None:
    if target.is_dir():
        shutil.rmtree(target)
    target.unlink(missing_ok=True)
    target.parent.mkdir(parents=True, exist_ok=True)
    if source.is_dir():
        shutil.copytree(source, target, ignore=shutil.ignore_patterns("__pycache__"))
    elif source.exists():
        shutil.copy(source, target)


def _digest(*folders: str) -> str:
    digest = hashlib.sha256()
    for folder in folders:
        for path in sorted((release.SOURCE / folder).rglob("*")):
            if path.is_file():
                digest.update(bytes(path) + b"\0" + path.read_bytes())
    return digest.hexdigest()


def _recall(name: str) -> str:
    return (_STATE / name).read_text() if (_STATE / name).exists() else ""


def _remember(name: str, value: str) -> None:
    _STATE.mkdir(exist_ok=True)
    (_STATE / name).write_text(value)


def stage_checkout() -> None:
    for folder in FOLDERS:
        _copy(layout.CHECKOUT / folder, release.SOURCE / folder)


def sync(paths: Sequence[Path], nodes: Sequence[str]) -> None:
    with locks.lock("sync"), tempfile.TemporaryDirectory(dir=layout.RUN) as name:
        scratch = Path(name)
        head = _git("rev-parse", "HEAD").strip()
        staged = _stage(head, [own for path in paths for own in _within_folders(path)], scratch)
        archive = _archive(staged, scratch)
        _copy(staged, release.SOURCE)
        _remember("commit", head)
        _roll_out(archive, nodes)


def _git(*arguments: str | Path) -> str:
    return run("git", "-C", layout.CHECKOUT, *arguments)


def _within_folders(path: Path) -> list[Path]:
    path = path.resolve()
    folders = [layout.CHECKOUT / folder for folder in FOLDERS]
    found = [folder for folder in folders if folder.is_relative_to(path)]
    found = found or [path for folder in folders if path.is_relative_to(folder)]
    if not found:
        raise LabError(f"the cluster runs nothing from {path}, only from {', '.join(FOLDERS)}")
    return [each.relative_to(layout.CHECKOUT) for each in found]


def _stage(head: str, paths: Iterable[Path], scratch: Path) -> Path:
    """What the cluster runs, then what has been committed since, then the named paths."""
    committed, staged = scratch / "committed", scratch / "staged"
    committed.mkdir()
    _git("archive", "-o", scratch / "head.tar", head, *FOLDERS)
    run("tar", "-C", committed, "-xf", scratch / "head.tar")
    _copy(release.SOURCE, staged)
    changed: Sequence[str] = FOLDERS
    if last := _recall("commit"):
        changed = _git("diff", "--name-only", "--no-renames", last, head, "--", *FOLDERS).split()
    for name in changed:
        _copy(committed / name, staged / name)
    for path in paths:
        _copy(layout.CHECKOUT / path, staged / path)
    return staged


def _archive(staged: Path, scratch: Path) -> Path:
    """The built image under a layer of these packages, compiled and tried by its own Python."""
    root = build.root()
    (site,) = root.glob("opt/drayard/lib/python*/site-packages")
    inside, layer = site.relative_to(root), scratch / "layer"
    for package in PACKAGES:
        _copy(staged / package, layer / inside / package)
        (layer / inside / package / ".wh..wh..opq").touch()  # hides the built image's files
    python = ("chroot", root, "env", "PYTHONPATH=/mnt", "/opt/drayard/bin/python")
    script = 'mount --bind "$1" "$2/mnt"; mount --rbind /dev "$2/dev"; shift 2; exec "$@"'
    in_image = ("unshare", "--mount", "sh", "-ec", script, "sh", layer / inside, root, *python)
    compile_all = ("-m", "compileall", "-q", "--invalidation-mode=checked-hash", "/mnt")
    for step in (compile_all, ("-c", _ENTRY_POINTS)):
        if (result := attempt(*in_image, *step)).returncode:
            said = (result.stdout + result.stderr)[-2000:]
            raise LabError(f"nothing was synced, because this code does not load:\n{said}")
    run("tar", "-C", layer, "-cf", scratch / "layer.tar", "opt")
    built = build.image()
    image = replace(built, layers=(*built.layers, Layer.of(scratch / "layer.tar")))
    return image.save(scratch / "image.tar", images.DRAYARD, leave_out=built.layers)


def _roll_out(archive: Path, nodes: Sequence[str]) -> None:
    code = _digest(*PACKAGES)
    # Both controller replicas must run the same code, and either may be on either node.
    targets = [*nodes, *(layout.NAMESPACE_NODES if set(nodes) - {layout.VM} else ())]
    stale = [node for node in dict.fromkeys(targets) if _recall(f"image-{node}") != code]
    side_by_side(*(partial(_load, archive, node, code) for node in stale))

    if (chart := _digest("deploy/chart")) != _recall("chart"):
        say("upgrading the release")
        release.install()
        _remember("chart", chart)

    def renew(name: str, process: Agent | Controller, wanted: str) -> None:
        if _recall(name) != wanted:
            say(f"restarting the {name}")
            _remember(name, wanted)
            process.restart()

    agent_code = _digest(*AGENT_PACKAGES) + _digest("drayard/flavors")
    agents = [agent for agent in map(Agent, nodes) if not agent.is_stopped()]
    jobs = [partial(renew, f"agent on {a.node.name}", a, agent_code) for a in agents]
    if set(nodes) - {layout.VM}:
        jobs.append(partial(renew, "controller", Controller(), code))
    side_by_side(*jobs)


def _load(archive: Path, node: str, code: str) -> None:
    machine(node).run("ctr", *images.IMPORT, archive)
    _remember(f"image-{node}", code)
