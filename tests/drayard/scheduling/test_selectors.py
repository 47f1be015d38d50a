import pytest

from drayard.scheduling.selectors import Failure, Selector
from tests.drayard.scheduling.objects import DRIVER, cluster, device, resource_slice

A, C = f'device.attributes["{DRIVER}"]', f'device.capacity["{DRIVER}"]'


def devices(*specs):
    return cluster(resource_slice("node1", specs)).devices


(CARD,) = devices(
    device(
        "gpu-0",
        {"model": "t4", "ecc": False, "index": 0, "firmware": {"version": "1.10.0+7"}},
        capacity={"memory": "16Gi"},
    )
)


@pytest.mark.parametrize(
    "expression",
    [
        f"!{A}.ecc && {A}.index == 0 && !device.allowMultipleAllocations",
        f'{C}.memory == quantity("16384Mi") && {C}.memory.isGreaterThan(quantity("16G"))',
        f'{C}.memory.add(1).sub(quantity("16Gi")).asInteger() == 1',
        f'{A}.firmware == semver("1.10.0") && {A}.firmware.isGreaterThan(semver("1.9.0"))',
        'semver("1.0.0-rc.2").isLessThan(semver("1.0.0-rc.10"))',
        'semver("1.0.0-rc.2").isLessThan(semver("v1", true)) && !isSemver("1.0")',
        '!has(device.attributes["other.io"].x) && !("other.io" in device.attributes)',
        f'cel.bind(it, {A}, it.model.upperAscii() == "T4" && it.?absent.orValue(true))',
        'device.attributes[device.driver].model != "device.attributes[0]"',
    ],
)
def test_selectors_mean_what_they_mean_in_kubernetes(expression):
    assert Selector(expression)(CARD) is True


@pytest.mark.parametrize(
    ("expression", "message"),
    [
        (f"{A}.absent == 1", "it has no 'absent'"),
        ('device.attributes["other.io"].model == "t4"', "it has no 'model'"),
        (f"{A}.model > 1", "the types do not suit"),
        (f"{A}.model", "neither true nor false"),
        (f'{C}.memory == quantity("16GB")', "'16GB' is not a quantity"),
    ],
)
def test_a_selector_that_fails_says_how(expression, message):
    verdict = Selector(expression)(CARD)
    assert isinstance(verdict, Failure)
    assert message in verdict.message
    assert not verdict.ours


def test_a_mistake_at_a_character_outside_ascii_is_named_too():
    assert "Illegal escape sequence" in Selector(f'{A}.model == "\\é"')(CARD).message


@pytest.mark.parametrize(
    "expression",
    [
        f"size({A}) == 1",
        f'{A}.exists(name, name == "a")',
        f'"a" in {A}',
        f'{A}[?"a"].hasValue()',
        f"cel.bind(it, device, has(it.attributes['{DRIVER}'].a))",
    ],
)
def test_a_remembered_verdict_is_never_lent_to_a_device_that_differs(expression):
    selector = Selector(expression)
    pair = devices(device("one", {"a": 1}), device("two", {"b": 1, "c": 2}))
    assert list(map(selector, pair)) == [True, False]
