import pytest
from hypothesis import given
from hypothesis import strategies as st

from cni.job.device_list import deal
from dra.device import Topology


def at(rail=None, root=None, numa=None):
    return Topology(None, root, numa, rail)


@pytest.mark.parametrize(
    ("gpus", "things", "dealt"),
    [
        ([at(0, "a"), at(1, "a")], [at(1, "a"), at(0, "a")], [[1], [0]]),
        ([at(0), at(0)], [at(0)], [[0], [0]]),
        ([at(0, "a"), at(1, "a")], [at(root="a")] * 4, [[0, 1], [2, 3]]),
        ([at(0, "a", 0), at(1, "b", 1)], [at(root="c", numa=1), at()], [[], [0]]),
        ([at()], [at()], [[]]),
    ],
)
def test_a_gpu_gets_what_is_nearest_and_nothing_whose_place_is_unknown(gpus, things, dealt):
    assert deal(gpus, things) == dealt


@given(*[st.lists(st.integers(0, 3), max_size=12)] * 2)
def test_no_gpu_and_no_nic_of_a_rail_is_left_out(gpus, nics):
    dealt = deal(list(map(at, gpus)), list(map(at, nics)))
    for rail, hand in zip(gpus, dealt, strict=True):
        assert {nics[position] for position in hand} == {rail} & set(nics)
    assert set().union(*dealt) == {position for position, rail in enumerate(nics) if rail in gpus}
