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
from lab.hold import Proxy
from lab.machines import machine
from lab.oci import Layer
from lab.programs import LabError, attempt, run, say, side_by_side

AGENT_PACKAGES = ("agent", "cni", "dra", "gpu", "lvm")
PACKAGES = (*AGENT_PACKAGES, "drayard")
FOLDERS = (*PACKAGES, "deploy/chart")
_CONTROLLER_CODE = (
    *("drayard", "dra", "lvm/api", "lvm/controller"),
    *("cni/api", "cni/addresses", "cni/controller", "cni/multus"),
)
_STATE = layout.RUN / "synced"
_ENTRY_POINTS = """
import agent.process, drayard.cli.agent, drayard.cli.controller, drayard.controller.process
from drayard.controller import registry
registry.choose(list(registry.FEATURES), ())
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
    own = [file for path in paths for file in _within_folders(path)]
    with locks.lock("sync"), tempfile.TemporaryDirectory(dir=layout.RUN) as name:
        scratch = Path(name)
        head = _git("rev-parse", "HEAD").strip()
        staged = _stage(head, own, scratch)
        archive = layered_image(staged, scratch, images.DRAYARD)
        _copy(staged, release.SOURCE)
        _remember("commit", head)
        _deliver(archive, nodes)

    def named(*folders: str) -> bool:
        pairs = ((path, Path(folder)) for path in own for folder in folders)
        return not own or any(a.is_relative_to(b) or b.is_relative_to(a) for a, b in pairs)

    # Not for others' commits alone, which would break into running tests all day.
    _restart(
        nodes if named(*AGENT_PACKAGES) or layout.VM in nodes else (),
        controller=named(*_CONTROLLER_CODE) and set(nodes) != {layout.VM},
    )


def _git(*arguments: str | Path) -> str:
    return run("git", "-C", layout.CHECKOUT, *arguments)


def _within_folders(path: Path) -> list[Path]:
    path = path.resolve()
    folders = [layout.CHECKOUT / folder for folder in FOLDERS]
    found = [folder for folder in folders if folder.is_relative_to(path)]
    found = found or [path for folder in folders if path.is_relative_to(folder)]
    if not found:
        raise LabError(f"the cluster runs nothing from {path}, only from {', '.join(FOLDERS)}")
    return [file.relative_to(layout.CHECKOUT) for file in found]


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


def layered_image(staged: Path, scratch: Path, name: str, trial: str = _ENTRY_POINTS) -> Path:
    """The built image under a layer of these packages, once its own Python has run `trial`."""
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
    for step in (compile_all, ("-c", trial)):
        if (result := attempt(*in_image, *step)).returncode:
            said = (result.stdout + result.stderr)[-2000:]
            raise LabError(f"nothing was synced, because this code does not load:\n{said}")
    run("tar", "-C", layer, "-cf", scratch / "layer.tar", "opt")
    built = build.image()
    image = replace(built, layers=(*built.layers, Layer.of(scratch / "layer.tar")))
    return image.save(scratch / "image.tar", name, leave_out=built.layers)


def _deliver(archive: Path, nodes: Sequence[str]) -> None:
    code, agent_code = _digest(*PACKAGES), _digest(*AGENT_PACKAGES)

    def load(node: str) -> None:
        if _recall(f"image on {node}") != code:
            machine(node).run("ctr", *images.IMPORT, archive)
            _remember(f"image on {node}", code)
            _remember(f"agent on {node}.wanted", agent_code)

    targets = set(nodes)
    if targets - {layout.VM}:
        targets |= set(layout.NAMESPACE_NODES)  # a replica of the controller may be on either
    side_by_side(*(partial(load, node) for node in targets))
    _remember("controller.wanted", _recall("image on node1"))
    _remember("proxy.wanted", _digest("drayard/addons/idle"))

    if (chart := _digest("deploy/chart")) != _recall("chart"):
        say("upgrading the release")
        release.install()
        _remember("chart", chart)


def _restart(nodes: Sequence[str], *, controller: bool) -> None:
    def renew(name: str, process: Agent | Controller | Proxy) -> None:
        # A lock each, so that the slow VM holds up no other, and one restart serves all who wait.
        with locks.lock(name):
            if (wanted := _recall(f"{name}.wanted")) != _recall(name):
                say(f"restarting the {name}")
                process.restart()
                _remember(name, wanted)

    agents = [agent for agent in map(Agent, nodes) if not agent.is_stopped()]
    jobs = [partial(renew, f"agent on {agent.node.name}", agent) for agent in agents]
    if controller:
        jobs.append(partial(renew, "controller", Controller()))
        jobs.append(partial(renew, "proxy", Proxy()))
    side_by_side(*jobs)
