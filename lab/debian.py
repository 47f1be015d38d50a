"""Debian's packages: installed on this machine, or unpacked from another release beside it."""

import os
import platform
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from pathlib import Path

from lab.programs import LabError, attempt, run, say

KEYRING = "/usr/share/keyrings/debian-archive-keyring.gpg"


def release() -> str:
    facts = platform.freedesktop_os_release()
    if facts["ID"] != "debian" or platform.machine() != "x86_64":
        raise LabError(
            f"the lab needs Debian 12 or newer on x86-64, and this is {facts['PRETTY_NAME']} "
            f"on {platform.machine()}; run it in a Debian VM"
        )
    return facts["VERSION_CODENAME"]


@cache
def mirror() -> str:
    """The Debian mirror that this machine's apt already uses."""
    release()
    sources = run("apt-get", "indextargets", "--no-release-info", "--format", "$(REPO_URI)")
    for uri in sources.split():
        if uri.rstrip("/").endswith(("/debian", "/debian.list")):
            return uri
    raise LabError("apt has no Debian mirror; add one under /etc/apt/sources.list.d")


@contextmanager
def _apt(suite: str) -> Iterator[list[str]]:
    """Options that show apt this suite alone, with nothing installed."""
    with tempfile.TemporaryDirectory() as scratch:
        Path(scratch, "lists", "partial").mkdir(parents=True)
        source = f"deb [signed-by={KEYRING}] {mirror()} {suite} main\n"
        Path(scratch, "sources.list").write_text(source)
        settings = {
            "Dir::Etc::SourceList": f"{scratch}/sources.list",
            "Dir::Etc::SourceParts": "-",
            "Dir::State::Lists": f"{scratch}/lists",
            "Dir::State::Status": "/dev/null",
            "Dir::Cache": scratch,
            "APT::Sandbox::User": "root",
            "Acquire::Languages": "none",
            "Acquire::Retries": "3",
        }
        options = [f"-o{key}={value}" for key, value in settings.items()]
        run("apt-get", *options, "update", "--error-on=any")
        yield options


def _is_installed(package: str) -> bool:
    return attempt("dpkg-query", "-W", "-f", "${db:Status-Status}", package).stdout == "installed"


def install(packages: Sequence[str]) -> None:
    missing = [package for package in packages if not _is_installed(package)]
    if missing:
        say(f"installing with apt: {' '.join(missing)}")
        # A source that is down matters only if the packages come from it, and then install says so.
        attempt("apt-get", "update")
        environment = os.environ | {"DEBIAN_FRONTEND": "noninteractive"}
        options = ("-y", "--no-install-recommends", "-oDpkg::Options::=--force-unsafe-io")
        run("apt-get", "install", *options, *missing, env=environment)


def unpack(suite: str, packages: Sequence[str], into: Path) -> None:
    """Unpack packages without installing them.

    `NAME>` stands for the first package that NAME depends on, and `NAME+` for NAME and all of them.
    """
    with _apt(suite) as options, tempfile.TemporaryDirectory() as downloads:
        say(f"unpacking from Debian {suite} into {into}: {' '.join(packages)}")
        names = _resolve(packages, options)
        run("apt-get", *options, "download", *names, cwd=downloads)
        for archive in Path(downloads).glob("*.deb"):
            run("dpkg", "-x", archive, into)


def _resolve(packages: Sequence[str], options: Sequence[str]) -> set[str]:
    names = {package for package in packages if not package.endswith((">", "+"))}
    for package in packages:
        if package.endswith(">"):
            words = run("apt-cache", *options, "depends", package[:-1]).split()
            names.add(words[words.index("Depends:") + 1])
    if whole := [package[:-1] for package in packages if package.endswith("+")]:
        steps = run("apt-get", *options, "install", "-s", "--no-install-recommends", *whole)
        names.update(step.split()[1] for step in steps.splitlines() if step.startswith("Inst "))
    return names
