import re
import shlex

import pytest
import yaml
from click.testing import CliRunner
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import fields

from dra.base.errors import Invalid
from drayard.cli.claim import command
from drayard.scheduling.claim_builder import claim_spec
from drayard.scheduling.flags import Dataset, Gpu, Nic, Volume
from drayard.scheduling.requests import demands
from tests.drayard.scheduling.objects import ROOT
from tests.drayard.scheduling.use_cases import USE_CASES


def write(flags):
    result = CliRunner().invoke(command, ["job", *shlex.split(flags)], catch_exceptions=False)
    return yaml.safe_load(result.stdout)


def requests_of(spec):
    return {
        name: demand
        for request in spec.devices.requests
        for name, demand in demands(request).items()
    }


@pytest.mark.parametrize(("flags", "classes", "plugin"), USE_CASES)
def test_every_network_use_case_can_be_written(flags, classes, plugin):
    devices = write(flags)["spec"]["spec"]["devices"]
    (entry,) = devices["config"]
    assert [
        request["exactly"]["deviceClassName"].split(".")[0] for request in devices["requests"]
    ] == classes
    assert sorted(entry["requests"]) == sorted(request["name"] for request in devices["requests"])
    config = entry["opaque"]["parameters"].get("config")
    assert (config and config["plugins"][0]["type"]) == plugin


@pytest.mark.parametrize(
    ("nic", "warns"),
    [("rdma,10G", True), ("ipvlan,roce,10G", True), ("sriov,rdma,10G", False), ("rdma", False)],
)
def test_a_share_of_an_rdma_nic_is_written_with_a_warning(nic, warns):
    result = CliRunner().invoke(command, ["job", "--nic", nic], catch_exceptions=False)
    assert yaml.safe_load(result.stdout)["kind"] == "ResourceClaimTemplate"
    assert ("comes with no RDMA device" in result.stderr) == warns


def test_an_aligned_claim_lists_disks_first_and_pins_each_pair_to_rails_of_its_own():
    spec = claim_spec(gpu=["2"], nic=["10G,vlan=any,ip=dhcp"], volume=["100Gi"], aligned=True)
    asked = requests_of(spec)
    assert list(asked) == ["disk", "gpu0", "net0", "gpu1", "net1", "net0-vlan", "net1-vlan"]
    for number, constraint in enumerate(spec.devices.constraints):
        assert constraint.requests == (f"gpu{number}", f"net{number}")
        for name in constraint.requests:
            assert asked[name].selectors[0].cel.expression.endswith(f".rail % 2 == {number}")
    assert asked["net1"].capacity.requests == {"bandwidth": "10G"}


@pytest.mark.parametrize(
    ("flags", "groups"),
    [
        ("--gpu 1 --volume 1Gi --volume 2Gi", [["gpu", "disk0", "disk1"]]),
        ("--gpu 2 --volume 1Gi", [["gpu0", "disk0"], ["gpu1", "disk1"]]),
        ("--gpu 2 --volume mount=/a --volume mount=/b", [["gpu0", "disk0"], ["gpu1", "disk1"]]),
        ("--gpu 1 --volume aligned --volume 1Gi", [["gpu", "disk1"]]),
        ("--gpu 1 --nic 1G --volume aligned", [["gpu", "disk"]]),
        ("--gpu 1 --nic 1G --volume 1Gi", []),
    ],
)
def test_aligned_volumes_go_on_the_roots_of_their_gpus(flags, groups):
    constraints = write(f"{flags} --aligned")["spec"]["spec"]["devices"]["constraints"]
    assert [each["requests"] for each in constraints if each["matchAttribute"] == ROOT] == groups


def test_gpus_with_only_volumes_are_pinned_where_their_orders_are_too_many_to_try():
    def pins(count):
        spec = claim_spec(gpu=[count], volume=["1Gi"], aligned=True)
        return len(requests_of(spec)["gpu0"].selectors)

    assert (pins("4"), pins("5")) == (0, 1)


def test_a_volume_takes_encryption_btrfs_and_io():
    spec = claim_spec(volume=["1Gi,encrypted,fs=btrfs,throughput=500MiB/s,iops=20k"])
    asked = requests_of(spec)["disk"].capacity.requests
    assert asked == {"size": "1Gi", "throughput": "500Mi", "iops": "20k"}
    parameters = spec.devices.config[0].opaque.parameters
    assert (parameters["encrypted"], parameters["fsType"]) == (True, "btrfs")


def test_only_whole_gpus_get_a_count_since_any_other_can_crash_the_scheduler_of_1_34():
    spec = claim_spec(gpu=["4", "2,shares=1"], nic=["2,1G", "3,sriov,1G"])
    assert {
        name: demand.count for name, demand in requests_of(spec).items() if demand.count > 1
    } == {"gpu0": 4}
    assert [constraint.requests for constraint in spec.devices.constraints] == [
        ("net0", "net1"),
        ("gpu1-0", "gpu1-1"),
    ]


@pytest.mark.parametrize(
    ("flags", "device_class", "asks"),
    [
        ("--nic sriov,vfio,vlan=7", "sriov.drayard.io", "'type': 'vfio'"),
        ("--nic vfio", "vfio-nic.drayard.io", "'type': 'vfio'"),
        ("--gpu 2,VFIO", "vfio-gpu.drayard.io", "'vfio': True"),
        ("--dataset llama,mount=/model -n web", "dataset.drayard.io", "'mountPath': '/model'"),
        ("--nic infiniband", "cni.networking.x-k8s.io", "'type': 'rdma-device'"),
        ("--nic InfiniBand,ip=dhcp", "movable-nic.drayard.io", "'type': 'host-device'"),
        ("--nic ipoib,1G", "cni.networking.x-k8s.io", "'type': 'ipoib'"),
        ("--nic sriov,roce", "sriov.drayard.io", "'type': 'sriov'"),
        ("--nic 1G --nccl", "cni.networking.x-k8s.io", "'nccl': True"),
    ],
)
def test_a_flag_picks_the_class_and_sets_the_parameter(flags, device_class, asks):
    devices = write(flags)["spec"]["spec"]["devices"]
    assert devices["requests"][0]["exactly"]["deviceClassName"] == device_class
    assert asks in str(devices["config"])


def test_a_dataset_is_one_of_the_kubeconfigs_namespace(tmp_path, monkeypatch):
    kubeconfig = {
        "current-context": "a",
        "contexts": [{"name": "a", "context": {"cluster": "b", "namespace": "serving"}}],
        "clusters": [{"name": "b", "cluster": {"server": "https://cluster.example"}}],
    }
    (tmp_path / "config").write_text(yaml.dump(kubeconfig))
    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "config"))
    manifest = write("--dataset llama")
    assert manifest["metadata"]["namespace"] == "serving"
    assert '== "serving"' in str(manifest["spec"])


def test_the_help_has_every_flag_and_key_and_its_examples_work():
    text = CliRunner().invoke(command, ["--help"]).stdout
    kinds = (Gpu, Nic, Volume, Dataset)
    keys = {field.encode_name for kind in kinds for field in fields(kind)} - {"type", "protocol"}
    options = {name for option in command.commands["write"].params[1:] for name in option.opts}
    assert {word for word in keys | options if word not in text} == set()
    examples = re.findall(r"(?m)^ +drayard claim \w+ (--.*)", text)
    assert len(examples) > 2
    for example in examples:
        assert write(f"{example} -n web")["kind"] == "ResourceClaimTemplate"


def test_a_value_stays_text_inside_a_selector():
    (selector,) = requests_of(claim_spec(gpu=['model=a" || true || "']))["gpu"].selectors
    assert selector.cel.expression.endswith(r'.model == "a\" || true || \""')


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("", "give --gpu, --nic, --volume or --dataset"),
        ("--gpu 1 --nccl", "add a --nic without vfio"),
        ("--nic sriov,vfio --nccl", "add a --nic without vfio"),
        ("--gpu vfio,shares=1", "whole GPU; drop shares"),
        ("--nic vfio,vlan=any", "add sriov, or drop it"),
        ("--nic sriov,infiniband,vlan=7", "InfiniBand has no vlan"),
        ("--nic infiniband,10G", "an RDMA device alone has no bandwidth"),
        ("--nic ipoib,roce", "ipoib needs InfiniBand"),
        ("--nic macvlan,vfio", "drop macvlan"),
        ("--nic sriov,vfio,mtu=9000", "the kernel makes no interface"),
        ("--dataset mount=/a -n web", "name"),
        ("""--dataset 'a" || "b' -n web""", "must be made of lower-case letters"),
        ("--gpu two", "count: expected a whole number"),
        ("--gpu 20 --nic 1G --aligned", "the flags ask for 40 devices"),
        ("--gpu 2 --aligned", "give --gpu once, and --nic"),
        ("--gpu 2 --nic ip=10.0.0.1/24 --aligned", "2 interfaces cannot all have one ip"),
        ("--nic bandwith=1G", "did you mean 'bandwidth'"),
        ("--nic bandwidth=10Gbit", "is not a quantity"),
        ("--nic bandwidth=100m", "millions are written with M"),
        ("--nic host-device,bandwidth=1G", "takes a whole NIC"),
        ("--nic ifname=eth0", "the pod's own interface"),
        ("--nic vlan=5000", "an id from 1 to 4094"),
        ("--nic ip=10.0.0.1", "lacks a prefix length"),
        ("--nic network=a,mtu=9000", "the network sets that"),
        ("--nic network=a,ip=dhcp", "the network sets that"),
        ("--nic network=a,ip=10.0.0", "'10.0.0' is not an address"),
        ("--nic 2,network=a,ip=10.0.0.5", "give each its own --nic"),
        ("--volume aligned", "aligned goes with --aligned"),
        ("--gpu 2 --volume mount=/a --aligned", "give each GPU its own --volume"),
        ("--gpu 2 --volume 1Gi --volume 1Gi --volume 1Gi --aligned", "cannot be dealt out to 2"),
        ("--volume throughput=500", "write 1M or more"),
        ("--volume 100Mi,fs=btrfs", "btrfs needs 200Mi"),
        ("--volume size=1Gi,size=2Gi", "size is given twice"),
        ("--volume 100Mi,fs=xfs", "xfs needs 300Mi"),
        ("--volume mount=/a --volume mount=/a", "two volumes would be at /a"),
    ],
)
def test_flags_that_cannot_work_are_refused_with_the_cause(flags, message):
    with pytest.raises(Invalid, match=message):
        write(f"{flags} -o yaml")


WORDS = (
    "2 sriov bond vlan vxlan=7 network=a name=b 1G ip=dhcp ip=::1 subnet=x/1 mode=l2 mtu=-1 = rdma"
    " vfio infiniband ipoib"
)


@given(st.lists(st.sampled_from(WORDS.split()), max_size=4), st.booleans())
def test_any_mix_of_keys_gives_a_claim_or_a_refusal(words, aligned):
    try:
        spec = claim_spec(gpu=["2"], nic=[",".join(words)], aligned=aligned)
    except Invalid:
        return
    configured = {name for entry in spec.devices.config for name in entry.requests}
    assert configured == {name for name in requests_of(spec) if name.startswith("net")}
