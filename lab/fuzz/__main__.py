"""Runs atheris on each parser. A crash, a hang or too much memory is a find."""

import contextlib
import random
import subprocess
import sys

import atheris
import click

from lab import layout
from lab.fuzz.mutations import change_json

with atheris.instrument_imports(include=["cni", "dra", "drayard", "gpu", "lvm"]):
    from dra.base.errors import Problem
    from lab.fuzz.targets import TARGETS

LIMITS = ("-timeout=5", "-rss_limit_mb=1024", "-max_len=4096")


def fuzz(name: str, seconds: int) -> None:
    """It ends the process, with an error if there was a find."""
    parse, samples = TARGETS[name]
    folder = layout.CACHE / "fuzz" / name
    (corpus := folder / "corpus").mkdir(parents=True, exist_ok=True)
    for number, sample in enumerate(samples):
        (corpus / f"sample-{number}").write_bytes(sample)

    def attempt(data: bytes) -> None:
        with contextlib.suppress(Problem):
            parse(data)

    def mutate(data: bytes, most: int, seed: int) -> bytes:
        if seed % 2:
            with contextlib.suppress(ValueError, IndexError, RecursionError):
                return change_json(data, samples, random.Random(seed))[:most]
        return atheris.Mutate(data, most)

    options = [f"-max_total_time={seconds}", f"-artifact_prefix={folder}/", "-verbosity=0"]
    options += ["-print_final_stats=1", *LIMITS, str(corpus)]
    atheris.Setup([name, *options], attempt, custom_mutator=mutate)
    atheris.Fuzz()


@click.command(help=__doc__)
@click.argument("names", nargs=-1, type=click.Choice(list(TARGETS)))
@click.option("--seconds", default=600, show_default=True, help="How long each parser gets.")
def main(names: tuple[str, ...], seconds: int) -> None:
    if len(names) == 1:
        fuzz(names[0], seconds)
    failed = []
    for name in names or TARGETS:
        print(f"== {name}", flush=True)
        if subprocess.call([sys.executable, "-m", __package__, f"--seconds={seconds}", name]):
            failed.append(name)
    if failed:
        raise click.ClickException(f"there are finds in {', '.join(failed)}")


if __name__ == "__main__":
    main()
