from dra.host.machine import Host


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
