"""`make soak`: a thousand pods and a hundred kills, with other mishaps and changes among them."""

import sys

import click

from lab import locks
from lab.soak.run import Soak
from lab.soak.tally import Tally


@click.command()
@click.option("--pods", default=1000, show_default=True, help="Pod lifetimes, at least.")
@click.option("--kills", default=100, show_default=True, help="SIGKILLs of node2's agent.")
@click.option("--rounds", default=2, show_default=True, help="How often each change is made.")
@click.option("--minutes", default=60, show_default=True, help="When to give up and report.")
@click.option("--seed", default=1, show_default=True)
def soak(pods: int, kills: int, rounds: int, minutes: int, seed: int) -> None:
    with locks.whole_cluster():
        tally = Tally()
        try:
            with tally.collecting("the soak"):
                Soak(tally, pods=pods, kills=kills, rounds=rounds, minutes=minutes, seed=seed).run()
        finally:
            print(tally.report())
    sys.exit(1 if tally.failures else 0)


soak(prog_name="python -m lab.soak")
