"""PVCs and a cordoned volume group."""

from lab.programs import wait_for
from tests.drayard.scheduling.running import cells, drayard


def test_a_cordoned_group_gets_no_new_pvc_and_a_drain_finds_the_pods_of_the_old(site, ns):
    node = site.add_node("only", 10)
    site.storage_class()
    site.pvc("old", "1Gi")
    site.pod("old", "old")
    site.placed("old")

    drayard(f"cordon {node.name}/fast --reason 'disk errors'")
    wait_for("its capacity to go", lambda: site.published() == ["0"])
    site.pvc("new", "1Gi")
    site.pod("new", "new")
    ns.wait_event("new", r"0 left, since .* is cordoned \(disk errors\)")
    assert node.disks.names() == [site.bound("old")]
    plan = cells(drayard(f"drain {node.name}/{site.name} --dry-run"))
    assert plan[1] == [f"{ns.name}/old", "pvc old", "<none>", "nothing recreates it"]

    drayard(f"uncordon {node.name}/fast")
    site.bound("new")
