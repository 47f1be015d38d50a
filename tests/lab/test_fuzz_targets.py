"""`make fuzz` learns nothing from a parser that refuses even its good input."""

import random

import pytest

from dra.base.errors import Problem
from lab.fuzz.mutations import change_json
from lab.fuzz.targets import TARGETS


@pytest.mark.parametrize("name", TARGETS)
def test_each_sample_is_taken(name):
    for sample in TARGETS[name].samples:
        TARGETS[name].parse(sample)


@pytest.mark.parametrize("name", ["claim-parameters", "annotations", "definitions", "lvm-reports"])
def test_json_with_one_change_is_taken_or_refused_with_a_cause(name):
    parse, samples = TARGETS[name]
    samples = [sample for sample in samples if sample[:1] in b"[{"]
    chance, causes = random.Random(1), []
    for _ in range(300):
        try:
            parse(change_json(chance.choice(samples), samples, chance))
        except Problem as error:
            causes.append(str(error))
    assert 0 < len(causes) < 300
    assert all(causes)
