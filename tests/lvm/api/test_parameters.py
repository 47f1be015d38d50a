import contextlib

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import fields, replace

from dra.base.errors import Invalid
from dra.claim import Config
from lvm import offer
from lvm.api import parameters
from lvm.api.parameters import Settings, resolve
from lvm.backend.report import Disk, Group, Report
from lvm.plan import plan
from tests.lvm.rig import SSD, claim, config

HEAD = {"apiVersion": "lvm.drayard.io/v1alpha1", "kind": "Volume"}


def by_claim(**keys):
    return Config(False, (), HEAD | keys)


def by_class(**keys):
    return Config(True, (), HEAD | keys)


def test_no_parameters_at_all_give_ext4_at_a_path_named_after_the_request():
    assert resolve([], request="disk/fast") == Settings("ext4", "/volumes/disk", 0, 0, 0o755)
    assert resolve([by_claim(volumeMode="Block")], request="disk").path == "/dev/volumes/disk"


def test_a_class_may_set_any_mount_option_and_a_claim_adds_the_rest():
    configs = [by_class(fsType="xfs", mountOptions=["logbufs=8"]), by_claim(mountPath="/a//b/")]
    assert resolve(configs, request="disk") == Settings("xfs", "/a/b", mount_options=("logbufs=8",))


@pytest.mark.parametrize(
    ("configs", "complaint"),
    [
        ([by_class(fsType="xfs"), by_claim(fsType="ext4")], "the DeviceClass sets it to xfs"),
        ([by_class(owner=0), by_claim(owner=5)], "the DeviceClass sets it to 0"),
        ([by_claim(mountOptions=["dev"])], "only a DeviceClass may set 'dev'"),
        ([by_claim(mountOptions=["noatime,suid"])], "only a DeviceClass may set"),
        ([by_claim(mountOptions=["journal_path=/dev/sda"])], "only a DeviceClass may set"),
        ([by_claim(mountPath="scratch")], "mountPath must be an absolute path"),
        ([by_claim(mountPath="/a/../proc")], "mountPath must be an absolute path"),
        ([by_claim(mountPath="//proc")], "mountPath must be an absolute path"),
        ([by_claim(mountPath="/")], "mountPath must be an absolute path"),
        ([by_claim(mountPath="/./proc/sys")], "cannot cover the container's /proc"),
        ([by_claim(mode=504)], 'octal digits in quotes, such as "0770"'),
        ([by_claim(mode="0789")], "octal digits"),
        ([by_claim(owner=-1)], "owner"),
        ([by_claim(fsType="ext5")], "did you mean 'ext4'"),
        ([by_claim(mountpoint="/a")], "did you mean 'mountPath'"),
        ([by_claim(volumeMode="Block", fsType="xfs")], "fsType goes only with"),
        ([by_claim(devicePath="/dev/xvda")], "devicePath goes only with volumeMode: Block"),
        ([by_claim(fsType="xfs")], "xfs needs 300Mi and the size is 100Mi"),
        ([Config(False, (), {})], "'apiVersion' is missing"),
    ],
)
def test_wrong_parameters_are_refused_with_the_request_and_the_cause(configs, complaint):
    with pytest.raises(Invalid, match=r"^request disk: ") as refusal:
        resolve(configs, request="disk", size=100 << 20)
    assert complaint in str(refusal.value)


def test_the_volumes_of_one_claim_never_share_a_path():
    report = Report({"fast": Group("fast", 1 << 30, 4 << 20, (Disk("/dev/a", 1 << 30),))})
    inventory = offer.inventory(config(SSD), report, {})
    one = claim("a", 32, mountPath="/data")
    (share,) = one.allocations

    counted = plan(replace(one, allocations=(share, share)), inventory, Report())
    assert [volume.settings.path for volume in counted.volumes] == ["/data", "/data-1"]
    with pytest.raises(Invalid, match="two volumes would be at /data"):
        plan(replace(one, allocations=(share, replace(share, request="b"))), inventory, Report())


KEYS = [field.encode_name for field in fields(parameters.VolumeParameters)][2:]
WORDS = st.sampled_from(["Block", "xfs", "/a", "/a/..", "0770", "noatime", "suid"]) | st.text()
VALUES = st.none() | st.integers() | WORDS | st.lists(WORDS, max_size=2)


@given(st.dictionaries(st.sampled_from(KEYS), VALUES, max_size=2))
def test_whatever_a_claim_says_is_refused_or_harmless(keys):
    with contextlib.suppress(Invalid):
        settings = resolve([by_claim(**keys)], request="disk")
        assert set(settings.mount_options) <= parameters.CLAIM_MOUNT_OPTIONS
        assert settings.path.startswith("/")
        assert ".." not in settings.path.split("/")
        assert 0 <= settings.mode <= 0o7777
