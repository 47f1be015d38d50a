"""Copies of real thin volumes, mounted by the real kubelet beside their origins."""

from lab.programs import wait_for
from lab.snapshots import SNAPSHOT, Snapshots, clone_of, source
from tests.lvm import thin_vm

THEIRS = "7d0c1c52-5a0e-4c56-8d1e-0f2b6a9e3c41"
SIZES = {"ext4": 32, "xfs": 300, "btrfs": 200, "luks": 32, "block": 8}


def test_each_kind_of_volume_is_copied_as_it_was_and_topolvms_snapshot_is_adopted(
    vm, hardware, config, ns
):
    thin_vm.add_pool(vm, hardware, config, "512m")
    for kind, size in SIZES.items():
        thin_vm.add_class(ns, kind)
        thin_vm.add_pvc(ns, kind, kind, f"{size}Mi")
    thin_vm.add_pod(ns, "origin", SIZES, node="vm")
    vm.sh(
        f"""
        lvcreate --thin --virtualsize 8m --name gone {thin_vm.POOL}
        printf topolvm | dd of=/dev/vg1/gone conv=fsync status=none
        lvcreate -s -k n -p r -n {THEIRS} vg1/gone
        lvremove --yes vg1/gone
        """
    )
    ns.wait_running("origin")
    files = " ".join(f"/mnt/{kind}/file" for kind in SIZES if kind != "block")
    ns.sh("origin", f"printf monday | tee {files} /mnt/block")  # and nothing syncs them

    with Snapshots(ns) as snapshots:
        snapshots.of_handle("theirs", THEIRS)
        for kind in SIZES:
            snapshots.take(kind, kind)
        for kind in SIZES:
            snapshots.ready(kind)
        ns.sh("origin", f"printf friday | tee {files} /mnt/block")
        copies = {f"{kind}-restore": (kind, 2 * size, source(kind)) for kind, size in SIZES.items()}
        copies["xfs-clone"] = ("xfs", 300, clone_of("xfs"))
        copies["theirs"] = ("block", 8, source("theirs"))
        for name, (kind, size, data) in copies.items():
            thin_vm.add_pvc(ns, name, kind, f"{size}Mi", dataSource=data)
        thin_vm.add_pod(ns, "copy", copies)
        ns.wait_running("copy")

        for kind in SIZES.keys() - {"block"}:
            script = f"cd /mnt/{kind}-restore; cat file; echo; df -m . | tail -n 1; touch new"
            text, usage = ns.sh("copy", script).splitlines()
            assert text == "monday", kind
            assert int(usage.split()[-5]) > SIZES[kind], kind
        script = "head -c 6 /mnt/block-restore; cat /mnt/xfs-clone/file; head -c 7 /mnt/theirs"
        assert ns.sh("copy", script) == "mondayfridaytopolvm"
        ns.delete(SNAPSHOT, "theirs", *SIZES)
    ns.empty()
    wait_for("every volume to go", lambda: not thin_vm.volumes(vm), 120)
