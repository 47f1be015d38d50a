"""The page when the user may see little, the API server is away, or the console has ended."""

import json
import re
import select
import socket
import socketserver
import threading
from contextlib import suppress

import pytest
from playwright.sync_api import expect

from lab import layout
from tests.drayard.scheduling.running import failure


class Relay(socketserver.ThreadingTCPServer):
    """The way to the lab's API server, which can be cut or frozen for one console alone."""

    daemon_threads = True
    is_cut = is_frozen = False

    def finish_request(self, request, client_address):
        with socket.create_connection((layout.CONTROL_ADDRESS, 443)) as upstream, suppress(OSError):
            while not self.is_cut:
                sockets = [] if self.is_frozen else [request, upstream]
                for ready in select.select(sockets, [], [], 0.3)[0]:
                    if not (data := ready.recv(65536)):
                        return
                    (upstream if ready is request else request).sendall(data)


@pytest.fixture
def relay():
    with Relay(("127.0.0.1", 0), None) as server:
        threading.Thread(target=server.serve_forever).start()
        yield server
        server.shutdown()


def test_the_page_says_when_it_is_partial_stale_or_offline(
    browser, running_console, module_ns, relay, tmp_path
):
    name, rbac = module_ns.name, {"apiVersion": "rbac.authorization.k8s.io/v1"}
    settings = json.loads(layout.KUBECONFIG.read_text())
    settings["users"][0]["user"]["token"] = module_ns.kube.kubectl(
        "create", "token", "default", "-n", name
    ).strip()
    settings["clusters"][0]["cluster"] |= {
        "server": f"https://127.0.0.1:{relay.server_address[1]}",
        "tls-server-name": layout.CONTROL_ADDRESS,
    }
    kubeconfig = tmp_path / "kubeconfig"
    kubeconfig.write_text(json.dumps(settings))
    assert "cannot list resource" in failure(f"console --kubeconfig {kubeconfig}")

    rbac["metadata"] = {"name": name}
    rule = {"apiGroups": ["resource.k8s.io"], "resources": ["resourceslices"]}
    binding = {
        "roleRef": {"kind": "ClusterRole", "name": name},
        "subjects": [{"kind": "ServiceAccount", "name": "default", "namespace": name}],
    }
    module_ns.apply(
        rbac | {"kind": "ClusterRole", "rules": [rule | {"verbs": ["list", "watch"]}]},
        rbac | {"kind": "ClusterRoleBinding"} | binding,
    )
    with browser.new_context() as context:
        page = context.new_page()
        pulse, notices = page.locator("#pulse"), page.locator("#notices")
        with running_console("--kubeconfig", kubeconfig) as console:
            page.goto(console.page)
            expect(notices).to_contain_text("you may not list resourceclaims")
            for fault, cause in {
                "is_frozen": "did not answer in time",
                "is_cut": "closed the connection|reset by peer",
            }.items():
                setattr(relay, fault, True)
                expect(pulse).to_have_text("Stale")
                expect(notices).to_contain_text(
                    re.compile(f"cannot reach the API server.*({cause})")
                )
                setattr(relay, fault, False)
                expect(pulse).to_have_text("Live")
        expect(pulse).to_have_text("Offline")
        expect(page.get_by_role("article").first).to_be_visible()
