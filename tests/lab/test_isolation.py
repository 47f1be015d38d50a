from pathlib import Path

import pytest

from lab.isolation import isolated
from lab.programs import run

pytestmark = pytest.mark.root


def links():
    return {path.name for path in Path("/sys/class/net").iterdir()}


def test_a_root_test_sees_none_of_the_machines_interfaces():
    assert "eth0" not in links()
    assert not run("ip", "route")


def test_what_is_made_in_isolation_ends_with_it():
    with isolated():
        run("ip", "link", "add", "inner", "type", "bridge")
        Path("/run/inner").touch()
        assert "inner" in links()
    assert "inner" not in links()
    assert not Path("/run/inner").exists()
