import asyncio
import re

import pytest
from hypothesis import given, settings

from agent import config, registry, reloading
from agent.reloading import Reloader
from dra.base import documents
from dra.base.errors import Invalid
from tests.dra.rig import until
from tests.mangling import mangled

DESIGNED = """
version: 1
device-classes:
- {name: ssd, volume-group: vg0, default: true, spare-gb: 0}
nics:
- {match: {name: "eth[12]"}, bandwidth: 1G}
gpus: {render-drivers: [virtio_gpu]}
cni: {bin-dirs: [/opt/cni/bin]}
"""
EVERY_KEY = documents.parse(
    b"""
version: 1
topolvm-domain: topolvm.io
lvm-command-prefix: [lvm]
device-classes:
- {name: ssd, volume-group: vg0, default: true, spare-gb: 1, stripe: 2, stripe-size: "64"}
- {name: raid, volume-group: vg1, lvcreate-options: [--type=raid1]}
- {name: thin, volume-group: vg0, type: thin, thin-pool: {name: p, overprovision-ratio: 5.0}}
lvcreate-option-classes: [{name: mirrored, options: [--type=raid1]}]
nics:
- {match: {name: "eth*", mac: "52:54:*", driver: igb}, bandwidth: 1G, reserve: 1M, movable: false}
- {match: {pci-address: "0000:41:00.0"}, best-effort: 4, sriov: {vfs: 2, trust: true}}
- {match: {pci-id: "8086:10c9"}, withhold: true}
networks:
- name: blue
  parent: eth1
  vlan: 7
  node-selector: {zone: a}
  config: {cniVersion: 1.0.0, plugins: [{type: macvlan}, {type: tuning, capabilities: {mac: true}}]}
  pool:
    ranges:
    - {subnet: 10.8.0.0/24, gateway: 10.8.0.1, include: [10.8.0.2-10.8.0.99], exclude: [10.8.0.9]}
    routes: [{dst: 10.9.0.0/16, gw: 10.8.0.1}]
- {name: red, config: {type: bridge, ipam: {type: host-local, subnet: 10.7.0.0/24}}}
vlans: [{ids: 100-110, scope: cluster}]
vxlans: [{ids: 5000, remote: 239.1.1.1, port: 4789}]
cni: {bin-dirs: [/opt/cni/bin], timeout-seconds: 9, plugins: [ovs], allow: {ovs: [bridge]}}
gpus:
  render-drivers: [virtio_gpu]
  share: [{shares: 2, match: {vendor: nvidia, model: "T4*"}}]
  withhold: [{pci-address: "0000:01:00.0"}]
  ignored-xids: [13]
  xid-hold-seconds: 60
""",
    source="every key",
)


def load(tmp_path, text):
    (tmp_path / "agent.yaml").write_text(text)
    return config.load(tmp_path / "agent.yaml")


def test_each_driver_gets_its_part_of_one_file(tmp_path):
    found = load(tmp_path, DESIGNED)
    assert found["lvm.drayard.io"].device_classes[0].volume_group == "vg0"
    assert found["gpu.drayard.io"].gpus.render_drivers == ("virtio_gpu",)
    assert found["cni.dra.networking.x-k8s.io"].nics[0].bandwidth == 10**9
    assert load(tmp_path, DESIGNED.replace("nics", "NICs").replace("1G", "1 Gbit")) == found


def test_no_config_at_all_is_a_valid_config(tmp_path):
    assert load(tmp_path, "# nothing yet\n") == load(tmp_path, "nics:\n") == config.load(None)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("device-clases: []", "unknown key 'device-clases'; did you mean 'device-classes'"),
        ("nics: [{match: {name: a}, bandwith: 1G}]", r"nics\[0\]: .* did you mean 'bandwidth'"),
        ("nics: eth1", "nics: expected a list, got text"),
        ("- nics", "expected a mapping"),
        ("version: 2", "version: this agent reads version 1, not 2"),
    ],
)
def test_an_error_names_the_file_the_key_and_what_was_expected(tmp_path, text, message):
    with pytest.raises(Invalid, match=f"agent.yaml: {message}"):
        load(tmp_path, text)


@pytest.mark.parametrize("empty", ["", "~", "''", "' '", '"\\t"'])
@pytest.mark.parametrize(
    ("text", "where"),
    [
        ("nics: [{match: {name: EMPTY}}]", "nics[0].match.name"),
        ("NICs: [{}, {Match: {name: eth1, PCI-ID: EMPTY}}]", "nics[1].match.pci-id"),
        ("gpus: {withhold: [{vendor: EMPTY}]}", "gpus.withhold[0].vendor"),
        ("gpus: {share: [{shares: 2, match: {uuid: EMPTY}}]}", "gpus.share[0].match.uuid"),
        (
            "networks: [{name: a, config: {type: a}, parent: {mac: EMPTY}}]",
            "networks[0].parent.mac",
        ),
    ],
)
def test_an_empty_value_in_a_match_is_refused(tmp_path, text, where, empty):
    with pytest.raises(Invalid, match=re.escape(f"agent.yaml: {where}: is empty")):
        load(tmp_path, text.replace("EMPTY", empty))


def test_an_empty_match_is_the_same_as_none(tmp_path):
    rule = "nics: [{movable: false, %s}]"
    assert load(tmp_path, rule % "match: {}") == load(tmp_path, rule % "")
    assert load(tmp_path, rule % "match: ") == load(tmp_path, rule % "")


def test_the_config_that_is_mangled_starts_out_valid():
    assert config.parse(EVERY_KEY, "file")["cni.dra.networking.x-k8s.io"].has_cluster_pools


@settings(max_examples=1000)
@given(mangled(EVERY_KEY))
def test_any_config_is_read_or_refused_by_name(document):
    try:
        config.parse(document, "file")
    except Invalid as refusal:
        message = str(refusal)
        assert message.startswith("file: ")


def test_each_driver_is_registered_with_its_own_name_and_config():
    drivers = [(driver.name, driver.config_type) for driver in registry.chosen(None)]
    assert drivers == [(entry.name, entry.config_type) for entry in registry.DRIVERS.values()]


def test_a_misspelt_driver_gets_a_suggestion():
    assert [driver.name for driver in registry.chosen("GPU")] == ["gpu.drayard.io"]
    with pytest.raises(Invalid, match="did you mean 'storage'"):
        registry.chosen("gpu,storge")


async def test_a_changed_file_takes_effect_and_a_broken_one_leaves_the_last_good(tmp_path, mocker):
    mocker.patch.multiple(reloading, _POLL_SECONDS=0.01, _SETTLE_SECONDS=0.01)
    good = load(tmp_path, DESIGNED)
    path = tmp_path / "agent.yaml"
    reloader = Reloader(path, config.parse)
    task = asyncio.create_task(reloader.run())

    path.write_text("nicks: []")
    await until(lambda: "did you mean 'nics'" in reloader.trouble.value)
    path.unlink()
    await until(lambda: "No such file" in reloader.trouble.value)
    assert reloader.config.value == good

    path.write_text("")
    await until(lambda: reloader.config.value == config.load(None))
    assert reloader.trouble.value == ""
    task.cancel()
