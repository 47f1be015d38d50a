from pathlib import Path

from dra.host.machine import Host
from dra.host.tree import Tree


def test_no_link_leads_out_of_a_recording(tmp_path):
    root = tmp_path / "root"
    (root / "etc").mkdir(parents=True)
    (root / "etc" / "name").write_text("recorded\n")
    (tmp_path / "name").write_text("outside")
    (root / "absolute").symlink_to("/etc/name")
    (root / "upward").symlink_to("../name")
    (root / "loop").symlink_to("loop")
    host = Host(recording=root)
    assert [host.read(path) for path in ("/absolute", "/upward", "/loop")] == [
        "recorded",
        None,
        None,
    ]


def test_a_root_that_is_itself_a_link_is_not_followed_round_and_round():
    assert Tree(Path("/proc/self/root"), own_kernel=True).exists("/usr/bin/env")
