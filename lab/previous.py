"""The last published version, to upgrade from and to roll back to.

Its image is the lab's under a layer of that commit's packages, so it has today's Python and
libraries. Its chart is that commit's.
"""

import tempfile
from functools import partial
from pathlib import Path

from lab import images, layout, release, sync
from lab.machines import machine
from lab.programs import LabError, attempt, run, side_by_side

COMMIT = "b48a426"
_TAG = "previous"
_SOURCE = layout.RUN / "previous"


def unpack(folder: Path, *paths: str) -> None:
    """Put those paths of its source in the folder, or all of it."""
    git = ("git", "-C", layout.CHECKOUT)
    if (found := attempt(*git, "rev-parse", "--verify", f"{COMMIT}^{{commit}}")).returncode:
        raise LabError(
            f"the previous version is built from the commit {COMMIT}, which git does not find in "
            f"{layout.CHECKOUT} ({found.stderr.strip()}); use a full clone, or run "
            "`git fetch --unshallow`"
        )
    with tempfile.NamedTemporaryFile() as archive:
        run(*git, "archive", "-o", archive.name, COMMIT, *paths)
        folder.mkdir(exist_ok=True)
        run("tar", "-C", folder, "-xf", archive.name)


def load() -> None:
    """Give every node the image."""
    unpack(_SOURCE, *sync.FOLDERS)
    with tempfile.TemporaryDirectory(dir=layout.RUN) as name:
        scratch = Path(name)
        image = f"{images.DRAYARD.rpartition(':')[0]}:{_TAG}"
        archive = sync.layered_image(_SOURCE, scratch, image, trial="import agent.process")
        nodes = map(machine, layout.NODES)
        side_by_side(*(partial(node.run, "ctr", *images.IMPORT, archive) for node in nodes))


def install(*options: str) -> None:
    """Its chart would refuse the keys that the lab gives today's controller."""
    own = (f"--set=image.tag={_TAG}", "--set-json=controller.config={}")
    # The lab's values have keys that its schema does not know.
    release.install(*own, "--skip-schema-validation", *options, chart=_SOURCE / "deploy" / "chart")
