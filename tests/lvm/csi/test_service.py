"""CSI's RPCs over a real socket. The VM's tests have the real kubelet call them."""

import shutil
import socket

import grpc
import pytest

from dra.base import rpc
from dra.cordons import VERSION, Cordon, Cordons
from lvm.api.names import Domain
from lvm.backend import blocks, expansion
from lvm.backend.capacity import NoSpace
from lvm.csi import csi_pb2 as pb
from lvm.csi import topolvm_conflict
from tests.lvm.loops import MIB, run
from tests.lvm.rig import (
    Kubelet,
    claim,
    csi_service,
    inline,
    is_zero,
    litter,
    make_persistent,
    prepare,
)

pytestmark = pytest.mark.root
Code = grpc.StatusCode
Mode = pb.VolumeCapability.AccessMode


@pytest.fixture
async def kubelet(node):
    driver = node.driver()
    service = csi_service(driver)
    path = node.folders.kubelet / "csi.sock"

    async def call(method, request):
        services = pb.DESCRIPTOR.services_by_name.values()
        (found,) = [one for service in services for one in service.methods if one.name == method]
        return await rpc.call(path, found, request, timeout=120)

    async with rpc.serve(path, service.handlers()):
        yield Kubelet(node, driver, service, call)


async def refusal(call):
    with pytest.raises(grpc.aio.AioRpcError) as error:
        await call
    return error.value.code(), error.value.details()


async def code(call):
    return (await refusal(call))[0]


async def test_it_introduces_itself_as_topolvm_with_the_nodes_topology(kubelet):
    assert (await kubelet.call("GetPluginInfo", pb.Empty())).name == "topolvm.io"
    info = await kubelet.call("NodeGetInfo", pb.Empty())
    assert dict(info.accessible_topology.segments) == {"topology.topolvm.io/node": "node"}
    assert len((await kubelet.call("GetPluginCapabilities", pb.Empty())).capabilities) == 2
    assert len((await kubelet.call("NodeGetCapabilities", pb.Empty())).capabilities) == 4
    await kubelet.call("Probe", pb.Empty())


async def test_a_reader_and_a_writer_share_a_volume_and_every_call_may_be_repeated(node, kubelet):
    await make_persistent(kubelet.driver, "pvc-a", 32)
    for _ in range(2):
        reader = await kubelet.publish("pvc-a", "reader", readonly=True, flags=["noexec"])
        writer = await kubelet.publish("pvc-a", "writer", flags=["noatime"])
    (writer / "file").write_text("data")

    assert (reader / "file").read_text() == "data"
    with pytest.raises(OSError, match="Read-only"):
        (reader / "file").write_text("more")
    assert "noexec" in run("findmnt", "-no", "OPTIONS", reader)
    assert run("findmnt", "-no", "OPTIONS", writer).count("noatime") == 1
    assert writer.stat().st_mode & 0o7777 == 0o2777

    for pod in ("reader", "writer") * 2:
        await kubelet.unpublish("pvc-a", pod)
    assert not writer.exists()
    assert node.disks.names() == ["pvc-a"]
    assert await node.audit() == []


async def test_each_wrong_call_gets_the_code_that_the_specification_gives(node, kubelet):
    await make_persistent(kubelet.driver, "pvc-a", 32)
    await make_persistent(kubelet.driver, "pvc-b", 32)
    await prepare(kubelet.driver, claim("a", 32))
    node.disks.group("system", 100)
    node.disks.create("system", "root", 32)
    await kubelet.publish("pvc-a", "pod")
    publish = kubelet.publish

    bare = pb.NodePublishVolumeRequest(volume_id="pvc-a", target_path="/a")
    assert await code(kubelet.call("NodePublishVolume", bare)) == Code.INVALID_ARGUMENT
    for method in ("NodeUnpublishVolume", "NodeGetVolumeStats", "NodeExpandVolume"):
        empty = getattr(pb, f"{method}Request")(volume_id="pvc-a")
        assert await code(kubelet.call(method, empty)) == Code.INVALID_ARGUMENT
    for method in ("NodeGetVolumeStats", "NodeExpandVolume"):
        relative = getattr(pb, f"{method}Request")(volume_id="pvc-a", volume_path="some/path")
        assert await code(kubelet.call(method, relative)) == Code.NOT_FOUND
    assert await code(publish("", "other")) == Code.INVALID_ARGUMENT
    assert await code(publish("../system/root", "other")) == Code.INVALID_ARGUMENT
    for name in ("pvc-none", "root", "scratch-a-0"):
        assert await code(publish(name, "other")) == Code.NOT_FOUND
    assert await code(publish("pvc-a", "pod", readonly=True)) == Code.ALREADY_EXISTS
    assert await code(publish("pvc-a", "pod", block=True)) == Code.ALREADY_EXISTS
    assert await code(publish("pvc-b", "pod")) == Code.ALREADY_EXISTS
    for mode in (Mode.SINGLE_NODE_SINGLE_WRITER, Mode.MULTI_NODE_MULTI_WRITER):
        assert await code(publish("pvc-a", "other", mode=mode)) == Code.FAILED_PRECONDITION
    assert await code(publish("pvc-b", "other", fs_type="xfs")) == Code.FAILED_PRECONDITION
    assert await code(publish("pvc-b", "other", block=True)) == Code.FAILED_PRECONDITION
    assert await code(kubelet.stats("pvc-b", "pod")) == Code.NOT_FOUND
    assert await code(kubelet.stats("pvc-none", "pod")) == Code.NOT_FOUND
    assert await code(kubelet.expand("pvc-b", "pod", 32)) == Code.NOT_FOUND
    assert await code(kubelet.expand("pvc-a", "pod", 64)) == Code.OUT_OF_RANGE


async def test_a_block_volume_is_its_device_and_one_writer_means_one(node, kubelet):
    await make_persistent(kubelet.driver, "pvc-a", 8, "block")
    alone = {"block": True, "mode": Mode.SINGLE_NODE_SINGLE_WRITER}
    for _ in range(2):
        device = await kubelet.publish("pvc-a", "pod", **alone)

    assert is_zero(device)
    assert (await kubelet.stats("pvc-a", "pod")).usage[0].total == 8 * MIB
    assert await code(kubelet.publish("pvc-a", "other", **alone)) == Code.FAILED_PRECONDITION
    await kubelet.unpublish("pvc-a", "pod")
    assert not device.exists()


async def test_a_volume_of_topolvms_is_formatted_only_if_every_byte_is_zero(node, kubelet):
    node.disks.create("fast", "blank", 32)
    damaged = node.disks.create("fast", "damaged", 32)
    litter(damaged)
    blocks.zero(damaged, 0, 31 * MIB)

    assert (await kubelet.publish("blank", "a") / "lost+found").is_dir()
    assert (
        "may hold data, so it is not formatted"
        in (await refusal(kubelet.publish("damaged", "b")))[1]
    )
    assert not is_zero(damaged)


async def test_an_inactive_volume_is_activated_and_xfs_grows_under_a_read_only_mount(node, kubelet):
    volume = await make_persistent(kubelet.driver, "pvc-a", 300, "xfs")
    node.disks.reboot()
    await kubelet.publish("pvc-a", "pod", readonly=True)
    before = (await kubelet.stats("pvc-a", "pod")).usage[0].total

    await expansion.grow(kubelet.driver.volumes, volume, 400 * MIB, block=False)

    assert (await kubelet.expand("pvc-a", "pod", 400)).capacity_bytes == 400 * MIB
    assert (await kubelet.stats("pvc-a", "pod")).usage[0].total >= before + 99 * MIB
    assert await node.audit() == []


async def test_stats_run_no_program_however_often_they_are_asked_and_show_a_failure(kubelet):
    await make_persistent(kubelet.driver, "pvc-a", 32)
    folder = await kubelet.publish("pvc-a", "pod", flags=["errors=remount-ro"])
    (folder / "file").write_bytes(bytes(MIB))
    kubelet.driver.context.host.ran.clear()

    answers = [await kubelet.stats("pvc-a", "pod") for _ in range(100)]

    assert kubelet.driver.context.host.ran == []
    space, inodes = answers[-1].usage
    assert MIB <= space.used < space.total <= 32 * MIB
    assert 0 < inodes.used < inodes.total
    assert not answers[-1].volume_condition.abnormal

    device = kubelet.node.disks.device("fast/pvc-a").resolve()
    run("sh", "-c", f"echo test > /sys/fs/ext4/{device.name}/trigger_fs_error")
    condition = (await kubelet.stats("pvc-a", "pod")).volume_condition
    assert condition.abnormal
    assert "see dmesg" in condition.message


async def test_when_the_unmount_fails_an_inline_volume_and_its_files_survive(node, kubelet):
    file = await kubelet.publish("csi-1", "pod", context=inline("pod", "0.25")) / "file"
    file.write_text("data")
    assert blocks.size(node.disks.device("fast/csi-1")) == 256 * MIB

    with file.open():
        assert await code(kubelet.unpublish("csi-1", "pod")) == Code.INTERNAL
    assert file.read_text() == "data"

    await kubelet.unpublish("csi-1", "pod")
    assert node.disks.names() == []


@pytest.mark.parametrize(
    ("context", "expected", "words"),
    [
        (inline("pod", "2"), Code.RESOURCE_EXHAUSTED, "has 1Gi left on this node"),
        (inline("pod", "500Mi"), Code.INVALID_ARGUMENT, "write a number of GiB"),
        (inline("pod", "0"), Code.INVALID_ARGUMENT, "write a number of GiB"),
        (inline("pod") | {"topolvm.io/device-class": "sdd"}, Code.INVALID_ARGUMENT, "mean 'ssd'"),
        (inline("pod") | {"topolvm.io/sise": "1"}, Code.INVALID_ARGUMENT, "mean 'topolvm.io/size'"),
    ],
)
async def test_a_wrong_inline_volume_is_refused_with_the_cause(kubelet, context, expected, words):
    found, details = await refusal(kubelet.publish("csi-1", "pod", context=context))
    assert found == expected
    assert words in details


async def test_an_inline_volume_outlives_a_reboot_but_not_its_pod(node, kubelet):
    for pod in ("stays", "goes"):
        await kubelet.publish(f"csi-{pod}", pod, context=inline(pod))
    node.disks.reboot()
    shutil.rmtree(node.folders.kubelet / "pods" / "goes")
    assert "made for pod goes, which the kubelet does not have" in (await node.audit())[0]

    await kubelet.service.sweep(node.folders.kubelet)

    assert node.disks.names() == ["csi-stays"]


def test_topolvm_counts_as_running_only_while_its_socket_answers(bare_node):
    folder = bare_node.folders.kubelet
    with socket.socket(socket.AF_UNIX) as registrar:
        registrar.bind(str(folder / "plugins_registry" / "topolvm.io-reg.sock"))
        registrar.listen()
        assert "TopoLVM is still running" in topolvm_conflict.running_here(folder, Domain())
    assert topolvm_conflict.running_here(folder, Domain()) == ""


async def test_a_cordoned_group_gives_no_bytes_and_a_drained_one_no_new_mount(node, kubelet):
    driver = kubelet.driver
    await make_persistent(driver, "pvc-a", 32)
    await kubelet.publish("pvc-a", "old")
    driver.inventory.set(await driver.discover(node.host(), node.config, []))

    def cordon(**more):
        standing = (Cordon("ssd", driver.name, reason="disk errors", **more),)
        driver.context.cordons.set(Cordons(VERSION, standing))

    cordon()
    await kubelet.publish("pvc-a", "copier")
    with pytest.raises(NoSpace, match=r"ssd is cordoned \(disk errors\)"):
        await make_persistent(driver, "pvc-b", 32)
    volume = await driver.volumes.find("pvc-a")
    with pytest.raises(NoSpace, match="cordoned"):
        await expansion.grow(driver.volumes, volume, 64 * MIB, block=False)
    assert (
        await code(kubelet.publish("csi-a", "pod", context=inline("pod")))
        == Code.RESOURCE_EXHAUSTED
    )

    cordon(drained=True)
    await kubelet.publish("pvc-a", "old")
    assert "ssd is drained (disk errors)" in (await refusal(kubelet.publish("pvc-a", "new")))[1]
    assert node.disks.names() == ["pvc-a"]
