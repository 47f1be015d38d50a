"""A short form changes its own part of a claim, and nothing else."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from drayard.addons.profiles import short_forms
from drayard.addons.profiles.claim_editor import ClaimEditor, named
from drayard.addons.profiles.profile import InvalidProfile, plain
from drayard.addons.profiles.store import device_errors
from drayard.scheduling.claim_builder import claim_spec
from tests.drayard.addons.profiles.shapes import profile

FOREIGN = {"name": "fpga", "exactly": {"deviceClassName": "fpga.example.com"}}
TUNING = {"requests": ["fpga"], "opaque": {"driver": "example.com", "parameters": {"n": 2**63}}}


def built(**flags):
    return plain(claim_spec(**flags).devices)


def edited(devices, **forms):
    result = short_forms.apply(devices, short_forms.ShortForms(**forms), "ml")
    assert not device_errors(profile(devices=result))
    return result


def meaning(devices):
    """The claim, less the names and the order of its requests."""
    claim = ClaimEditor(devices)

    def requests(entry):
        return sorted(repr(plain_order(claim.demands(name))) for name in named(entry))

    def plain_order(demands):
        return [sorted(demand.items()) for demand in demands]

    entries = [{"requests": [request["name"]]} for request in claim.requests]
    entries += claim.config + claim.constraints
    return sorted(
        repr(sorted((entry | {"requests": requests(entry)}).items())) for entry in entries
    )


def test_a_new_claim_is_the_one_that_the_command_writes():
    wanted = built(gpu=["2"], nic=["sriov,10G"], dataset=["llama"], aligned=True, namespace="ml")
    assert edited({}, gpu="2", nic="sriov,10G", dataset="llama", aligned=True) == wanted


def test_a_count_changes_the_count_alone():
    before = built(gpu=["1,model=H100", "1,model=L4"], nic=["1G", "sriov"], volume=["9Gi"])
    before["requests"].append(FOREIGN)
    before["config"].append(TUNING)
    after = edited(before, gpu="4")
    next(each for each in before["requests"] if each["name"] == "gpu0")["exactly"]["count"] = 4
    assert after == before


OTHERS = st.sampled_from(
    [
        {"nic": ["sriov,10G"]},
        {"nic": ["10G", "sriov,1G"], "volume": ["9Gi,mount=/data"], "dataset": ["llama"]},
        {"nic": ["sriov,bond"], "volume": ["1Gi", "2Gi"]},
        {"nic": ["network=storage,10G"]},
        {"volume": ["9Gi,fs=xfs"]},
    ]
)
COUNTS = st.integers(1, 6)


@given(OTHERS, COUNTS)
def test_pairing_a_claim_gives_what_the_command_would_have(others, count):
    gpu = [f"{count},model=H100"]
    paired = edited(built(gpu=gpu, **others), aligned=True)
    assert short_forms.is_paired(paired)
    assert meaning(paired) == meaning(built(gpu=gpu, **others, aligned=True))


@given(OTHERS, COUNTS, COUNTS)
def test_a_paired_claim_stays_paired_as_its_count_changes(others, before, after):
    start, wanted = (
        built(gpu=[f"{n},model=H100"], **others, aligned=True) for n in (before, after)
    )
    assert meaning(edited(start, gpu=str(after))) == meaning(wanted)


def test_what_is_beside_the_pairs_leaves_them_alone():
    before = built(gpu=["4,rails=2"], nic=["sriov,10G"], volume=["1Gi", "1Gi"], aligned=True)
    wanted = built(gpu=["4,rails=2"], nic=["sriov,10G"], volume=["2Gi", "1Gi"], aligned=True)
    assert edited(before, volume="2Gi") == wanted


def test_a_paired_nic_is_replaced_beside_each_gpu():
    before, wanted = (built(gpu=["3"], nic=[nic], aligned=True) for nic in ("sriov,10G", "25G"))
    assert meaning(edited(before, nic="25G")) == meaning(wanted)


def test_unpairing_keeps_every_device():
    before = built(gpu=["2"], nic=["sriov,10G"], aligned=True)
    after = edited(before, aligned=False)
    assert [request["name"] for request in after["requests"]] == ["gpu0", "net0", "gpu1", "net1"]
    assert "rail" not in repr(after)


def test_shared_gpus_are_counted_by_requests_that_are_kept_apart():
    assert meaning(edited(built(gpu=["2,shares=1"]), gpu="3")) == meaning(built(gpu=["3,shares=1"]))


def test_a_replacement_keeps_the_name_and_the_constraints_of_what_it_replaces():
    before = built(gpu=["1"], volume=["1Gi,fs=xfs"])
    before["requests"][0]["name"] = "scratch"
    before["config"][0]["requests"] = ["scratch"]
    before["constraints"] = [{"requests": ["gpu", "scratch"], "matchAttribute": "example.com/x"}]
    after = edited(before, volume="2Gi")
    assert after["requests"][0] == built(volume=["2Gi"])["requests"][0] | {"name": "scratch"}
    assert (after["constraints"], after.get("config")) == (before["constraints"], None)
    assert edited(after, volume="none") == built(gpu=["1"])


@pytest.mark.parametrize("before", [{}, {"requests": [FOREIGN]}])
@pytest.mark.parametrize(
    ("forms", "field", "words"),
    [
        ({"gpu": "two"}, "gpu", "count: expected a whole number"),
        ({"gpu": "1", "nic": "bandwith=1G"}, "nic", "did you mean 'bandwidth'"),
        ({"gpu": "1", "aligned": True}, "aligned", "needs a GPU, and a NIC or a volume"),
    ],
)
def test_a_mistake_has_the_path_of_its_field(before, forms, field, words):
    with pytest.raises(InvalidProfile) as caught:
        edited(before, **forms)
    (error,) = caught.value.errors
    assert error.path == f"shortForms.{field}"
    assert words in error.message
    assert "--" not in error.message
