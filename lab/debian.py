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
def _apt(*suites: str) -> Iterator[list[str]]:
    """Options that show apt these suites and leave the machine's own sources and lists alone."""
    with tempfile.TemporaryDirectory() as scratch:
        Path(scratch, "lists", "partial").mkdir(parents=True)
        Path(scratch, "sources.list").write_text(
            "".join(f"deb [signed-by={KEYRING}] {mirror()} {suite} main\n" for suite in suites)
        )
        settings = {
            "Dir::Etc::SourceList": f"{scratch}/sources.list",
            "Dir::Etc::SourceParts": "-",
            "Dir::State::Lists": f"{scratch}/lists",
            "Dir::Cache": scratch,
            "APT::Sandbox::User": "root",
            "Acquire::Languages": "none",
            "Acquire::Retries": "3",
        }
        options = [f"-o{key}={value}" for key, value in settings.items()]
        run("apt-get", *options, "update", "--error-on=any")
        yield options


def _version(package: str) -> str | None:
    state = attempt("dpkg-query", "-W", "-f", "${db:Status-Status} ${Version}", package).stdout
    return state.split()[1] if state.startswith("installed ") else None


def install(packages: Sequence[str]) -> None:
    missing = [package for package in packages if not _version(package)]
    if missing:
        say(f"installing with apt: {' '.join(missing)}")
        # A source that is down matters only if the packages come from it, and then install says so.
        attempt("apt-get", "update")
        _install(*missing)


def install_at_least(package: str, version: str) -> None:
    """Install a package, from the backports where the release's own is too old."""

    def new_enough() -> bool:
        found = _version(package) or "0"
        return attempt("dpkg", "--compare-versions", found, "ge", version).returncode == 0

    if new_enough():
        return
    suite = release()
    if suite != "bookworm":
        install([package])
        return
    say(f"installing with apt, from {suite}-backports: {package}")
    with _apt(suite, f"{suite}-updates", f"{suite}-backports") as options:
        _install(*options, "-t", f"{suite}-backports", package)


def _install(*arguments: str) -> None:
    environment = os.environ | {"DEBIAN_FRONTEND": "noninteractive"}
    quick = "-oDpkg::Options::=--force-unsafe-io"
    run("apt-get", "install", "-y", "--no-install-recommends", quick, *arguments, env=environment)


def unpack(suite: str, packages: Sequence[str], into: Path) -> None:
    """Unpack packages without installing them. `NAME>` stands for what NAME depends on."""
    with _apt(suite) as options, tempfile.TemporaryDirectory() as downloads:
        names = [_first_dependency(p[:-1], options) if p.endswith(">") else p for p in packages]
        say(f"unpacking from Debian {suite} into {into}: {' '.join(names)}")
        run("apt-get", *options, "download", *names, cwd=downloads)
        for archive in Path(downloads).glob("*.deb"):
            run("dpkg", "-x", archive, into)


def _first_dependency(package: str, options: Sequence[str]) -> str:
    words = run("apt-cache", *options, "-oDir::State::Status=/dev/null", "depends", package).split()
    return words[words.index("Depends:") + 1]
