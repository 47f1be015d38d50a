NETWORK = "cni.dra.networking.x-k8s.io"


def nic_share(ns, pod, node, nic="eth1"):
    """A pod with 1M of a NIC, as net1."""
    selector = {"cel": {"expression": f'device.attributes["{NETWORK}"].name == "{nic}"'}}
    request = {
        "deviceClassName": "cni.networking.x-k8s.io",
        "selectors": [selector],
        "capacity": {"requests": {"bandwidth": "1M"}},
    }
    parameters = {
        "apiVersion": "cni.networking.x-k8s.io/v1alpha1",
        "kind": "CNI",
        "config": {"type": "macvlan"},
    }
    config = {"requests": ["net"], "opaque": {"driver": NETWORK, "parameters": parameters}}
    ns.claim(pod, [{"name": "net", "exactly": request}], config=[config])
    # It ends, and is not started again, if the interface is ever missing.
    watchful = ["sh", "-c", "while test -e /sys/class/net/net1; do sleep 1; done; exit 1"]
    ns.pod(pod, node=node, claims=[pod], command=watchful, restartPolicy="Never")
    return pod


def offered(kube, node, driver=None):
    return {device["name"]: device for device in kube.devices(node=node, driver=driver)}


def nic_names(kube, node):
    devices = offered(kube, node, NETWORK).values()
    return {device["attributes"].get("name", {}).get("string") for device in devices}
